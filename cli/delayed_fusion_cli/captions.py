"""Live captions."""

import sys
import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from delayed_fusion.results import Update


def show_captions(updates: Iterable[Update], label: str) -> None:
    """Final text, and on a terminal the partial text after it, dimmed."""
    if not sys.stdout.isatty():
        try:
            for update in updates:
                print(label + update.text, end="", flush=True)
                label = ""
        finally:
            if not label:
                print()
        return
    line = label
    with Live(console=Console(), auto_refresh=False) as live:
        for update in updates:
            # Full lines scroll away, so that only the last one is ever redrawn.
            *full, line = textwrap.wrap(
                line + update.text, live.console.width - 1, drop_whitespace=False
            ) or [""]
            partial = f" {update.partial}" if line.strip() else update.partial
            live.update(Text.assemble(line.lstrip(), (partial, "dim italic")), refresh=True)
            for text in full:
                live.console.print(Text(text.strip()))
