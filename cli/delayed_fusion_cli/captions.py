"""Live captions."""

import sys
import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from delayed_fusion.results import Update


def show_captions(updates: Iterable[Update], label: str) -> None:
    """Final text, and on a terminal the partial text after it, dimmed. `label` starts each turn."""
    if sys.stdout.isatty():
        _redraw(updates, label)
        return
    start = label
    try:
        for update in updates:
            print(start + update.text.replace("\n", f"\n{label}"), end="", flush=True)
            start = ""
    finally:
        if not start:
            print()


def _redraw(updates: Iterable[Update], label: str) -> None:
    line = label
    partials: dict[int | None, str] = {}
    with Live(console=Console(), auto_refresh=False) as live:
        for update in updates:
            # Full lines scroll away, so that only the last one is ever redrawn.
            *full, line = [
                row
                for turn in (line + update.text.replace("\n", f"\n{label}")).split("\n")
                for row in textwrap.wrap(turn, live.console.width - 1, drop_whitespace=False)
            ] or [""]
            partials[update.channel] = update.partial
            partial = " " * bool(line.strip()) + " | ".join(filter(None, partials.values()))
            live.update(Text.assemble(line.lstrip(), (partial, "dim italic")), refresh=True)
            for text in full:
                live.console.print(Text(text.strip()))
