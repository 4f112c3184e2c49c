"""Threads that a model cannot do without."""

import os
import sys
import threading
from collections.abc import Callable
from traceback import format_tb


def start_thread(target: Callable[[], object]) -> threading.Thread:
    """If it fails, the process ends. `serve` notices that, and would not notice a dead thread."""

    def run() -> None:
        try:
            target()
        except Exception as error:  # Its message may quote a transcript.
            place = "".join(format_tb(error.__traceback__))
            print(f"{type(error).__name__} in a model's thread:\n{place}", file=sys.stderr)
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
