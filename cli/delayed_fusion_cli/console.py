"""Messages and progress. They go to stderr, because stdout is for results."""

import sys

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


def complain(problem: object) -> None:
    print(f"delayed-fusion: {printable(str(problem))}", file=sys.stderr)


def printable(text: str) -> str:
    """A file's name must not break a line, or drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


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
