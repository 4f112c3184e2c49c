"""The inputs of `transcribe`: audio that is read as it comes, and ends cleanly at Ctrl-C."""

import mimetypes
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, Queue

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.reading import decode
from delayed_fusion.errors import AudioError
from delayed_fusion.options import SAMPLE_RATE

STDIN = "-"
# Minutes of a microphone, at the size that FFmpeg cuts it in.
_BACKLOG_PIECES = 4096
_SAMPLES_AFTER_STOP = 5 * SAMPLE_RATE
# What lies beside recordings, and Python's table of types does not know.
_NOT_AUDIO = {".cue", ".db", ".docx", ".ini", ".jsonl", ".log", ".md", ".srt", ".vtt", ".webp"}


def find_inputs(names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Each input, with its place under an output folder. A folder gives all that may be audio."""
    types = mimetypes.MimeTypes()
    for name in names:
        if name == STDIN or not (folder := Path(name)).is_dir():
            yield name, Path("stdin" if name == STDIN else Path(name).name or "unnamed")
            continue
        places = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]
        if places := [place for place in places if _may_be_audio(place, types)]:
            yield from ((str(folder / place), place) for place in places)
        else:
            yield name, Path("unnamed")  # Reading it says that it is empty.


def _may_be_audio(place: Path, types: mimetypes.MimeTypes) -> bool:
    hidden = any(part.startswith(".") for part in place.parts)
    kind = types.guess_type(f"/{place.name}")[0] or "audio"
    return not (hidden or place.suffix.lower() in _NOT_AUDIO) and kind.startswith(
        ("audio", "video")
    )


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
    if Path(name).is_dir():
        raise AudioError(f"{name}: the folder holds no audio or video")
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
