"""Tables, messages and progress. Only results go to stdout."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table


def complain(problem: object) -> None:
    print(f"delayed-fusion: {printable(str(problem))}", file=sys.stderr)


def printable(text: str) -> str:
    """A file's name must not break a line, or drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(headings[0], box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, width=200).print(table)


def progress_bar() -> Progress:
    """Shown only on a terminal, and gone when the work is done."""
    console = Console(stderr=True)
    return Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
