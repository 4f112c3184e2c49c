"""Audio that is read as it comes, and ends cleanly at Ctrl-C."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, Queue

from delayed_fusion.arrays import Floats
from delayed_fusion.audio import decode
from delayed_fusion.options import SAMPLE_RATE

STDIN = "-"
# Minutes of a microphone, at the size that FFmpeg cuts it in.
_BACKLOG_PIECES = 4096
_SAMPLES_AFTER_STOP = 5 * SAMPLE_RATE


@contextmanager
def stop_at_interrupt(stop: threading.Event) -> Iterator[None]:
    """The first Ctrl-C sets `stop`, and the second interrupts as usual."""

    def handle(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def listen_to_stdin(stop: threading.Event) -> Iterator[Floats]:
    """Start reading at once, because a recorder drops audio if its pipe fills as models load."""
    backlog: Queue[Floats | Exception | None] = Queue(_BACKLOG_PIECES)

    def read() -> None:
        try:
            # Unbuffered, so that a read returns what there is.
            with open(0, "rb", buffering=0, closefd=False) as pipe:
                pipe.name = "standard input"
                for piece in decode(pipe):
                    backlog.put(piece)
            backlog.put(None)
        except Exception as error:
            backlog.put(error)

    def pieces() -> Iterator[Floats]:
        allowance = _SAMPLES_AFTER_STOP
        while allowance > 0 and not (stop.is_set() and backlog.empty()):
            with suppress(Empty):
                if (piece := backlog.get(timeout=0.1)) is None:
                    return
                if isinstance(piece, Exception):
                    if stop.is_set():  # The recorder was interrupted too, in mid-frame.
                        return
                    raise piece
                allowance -= len(piece) * stop.is_set()
                yield piece

    threading.Thread(target=read, daemon=True).start()
    return pieces()


def read_file(name: str, stop: threading.Event) -> Iterator[Floats]:
    for piece in decode(name):
        if stop.is_set():
            return
        yield piece


def paced(pieces: Iterable[Floats]) -> Iterator[Floats]:
    """Each piece no sooner than a microphone would have given it."""
    due = time.monotonic()
    for piece in pieces:
        due += len(piece) / SAMPLE_RATE
        time.sleep(max(0.0, due - time.monotonic()))
        yield piece
