"""The inputs of `transcribe`: audio that is read as it comes, and ends cleanly at Ctrl-C."""

import io
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, Queue
from typing import BinaryIO, cast

from delayed_fusion.audio.folders import recordings
from delayed_fusion.audio.reading import AudioFile, Blocks
from delayed_fusion.audio.source import File
from delayed_fusion.errors import AudioError
from delayed_fusion.options import SAMPLE_RATE

STDIN = "-"
# Minutes of a microphone.
_BACKLOG_PIECES, _PIECE_BYTES = 8192, 8192
_SAMPLES_AFTER_STOP = 5 * SAMPLE_RATE


def find_inputs(names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Each input, with its place under an output folder. A folder gives all that may be audio."""
    for name in names:
        if name == STDIN or not (folder := Path(name)).is_dir():
            yield name, Path("stdin" if name == STDIN else Path(name).name or "unnamed")
        elif paths := recordings(folder):
            yield from ((str(path), path.relative_to(folder)) for path in paths)
        else:
            yield name, Path("unnamed")  # It fails in its turn.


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


class Backlog:
    """A pipe that is read from now on, because a recorder drops audio if it fills as models load.

    After `stop` it ends with what has come.
    """

    name = "standard input"

    def __init__(self, pipe: io.RawIOBase, stop: threading.Event) -> None:
        self._pieces: Queue[bytes | OSError] = Queue(_BACKLOG_PIECES)
        self._stop, self._has_ended = stop, False
        threading.Thread(target=self._fill, args=[pipe], daemon=True).start()

    def read(self, _most: int = _PIECE_BYTES) -> bytes:
        while not (self._has_ended or (self._stop.is_set() and self._pieces.empty())):
            with suppress(Empty):
                piece = self._pieces.get(timeout=0.1)
                self._has_ended = not piece or isinstance(piece, OSError)
                if isinstance(piece, OSError):
                    raise piece
                return piece
        return b""

    def _fill(self, pipe: io.RawIOBase) -> None:
        try:
            while piece := pipe.read(_PIECE_BYTES):
                self._pieces.put(piece)
            self._pieces.put(b"")
        except OSError as error:
            self._pieces.put(error)


def open_input(name: str, stop: threading.Event, realtime: bool) -> AudioFile:
    file: File = name
    if name == STDIN:
        file = stdin = io.FileIO(0, closefd=False)  # Unbuffered: a read returns what there is.
        stdin.name = Backlog.name
        if not stdin.seekable():
            file = cast("BinaryIO", Backlog(stdin, stop))

    def through(blocks: Blocks) -> Blocks:
        blocks = _until(stop, blocks, _SAMPLES_AFTER_STOP if name == STDIN else 0)
        return _paced(blocks) if realtime else blocks

    return AudioFile(file, through=through)


def _until(stop: threading.Event, blocks: Blocks, samples_after: int) -> Blocks:
    try:
        for block in blocks:
            samples_after -= len(block.samples) * stop.is_set()
            if samples_after < 0:
                return
            yield block
    except AudioError:
        if not stop.is_set():  # Otherwise the recorder was interrupted too, in mid-frame.
            raise


def _paced(blocks: Blocks) -> Blocks:
    """Each block no sooner than a microphone would have given it."""
    due = time.monotonic()
    for block in blocks:
        due += len(block.samples) / SAMPLE_RATE
        time.sleep(max(0.0, due - time.monotonic()))
        yield block
