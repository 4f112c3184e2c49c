"""The bytes of a file or a pipe, as FFmpeg reads them. It is never given a name to open."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO

from delayed_fusion.errors import AudioError

File = str | os.PathLike[str] | BinaryIO | bytes | bytearray | memoryview
"""A file's name, an open binary file or pipe, or all of a file's bytes."""

# Of a pipe's bytes, no more than this are kept in memory, and no fewer than that are kept at all.
_IN_MEMORY, _RECENT = 2**22, 2**18


class Source:
    """A file from where it stood, or a pipe. Either can be looked into, and read again.

    To that end a pipe is copied as it is read. After `forget`, only its recent bytes are.
    """

    def __init__(self, file: IO[bytes], copy: IO[bytes], name: str) -> None:
        self.name = name
        self._pipe = None if getattr(file, "seekable", bool)() else file
        self._file = copy if self._pipe else file
        self._base = self._file.tell()  # Where in `_file` our first byte is, or was.
        self.size = self._file.seek(0, os.SEEK_END) - self._base
        """Of a pipe, the bytes that have come so far."""
        self._position, self._forgets = 0, False

    def seekable(self) -> bool:
        return self._pipe is None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, count: int) -> bytes:
        """From a pipe, what there is: it waits for one byte only."""
        self._await(self._position + 1)
        data = self.peek(self._position, min(count, self.size - self._position))
        self._position += len(data)
        return data

    def peek(self, position: int, count: int) -> bytes:
        self._await(position + count)
        if not 0 <= position < self.size:
            return b""
        self._file.seek(self._base + position)
        return self._file.read(count)

    def forget(self) -> None:
        self._forgets = True

    def spool(self) -> None:
        """Take a pipe to its end, so that it can be read in any order."""
        if self._pipe:
            self._file.seek(0, os.SEEK_END)
            shutil.copyfileobj(self._pipe, self._file)
            self._pipe, self.size = None, self._file.tell()

    def _await(self, size: int) -> None:
        while self._pipe and self.size < size:
            if not (data := getattr(self._pipe, "read1", self._pipe.read)(2**16)):
                return
            if self._forgets and self._base + self._position > _IN_MEMORY // 2:
                self._drop_before(self._position - _RECENT)
            self._file.seek(0, os.SEEK_END)
            self.size += self._file.write(data)

    def _drop_before(self, position: int) -> None:
        rest = self.peek(position, self.size - position)
        self._file.seek(0)
        self._file.write(rest)
        self._file.truncate()
        self._base = -position


def name_of(file: File) -> str:
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "the audio"


@contextmanager
def open_source(file: File) -> Iterator[Source]:
    """A failure to read, here or in the block, is an `AudioError`."""
    name = name_of(file)
    try:
        with ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(Path(file).open("rb"))
            elif isinstance(file, bytes | bytearray | memoryview):
                file = io.BytesIO(file)
            elif isinstance(file, io.TextIOBase):
                raise AudioError(f"{name}: it was opened as text; open it with mode 'rb'")
            elif getattr(file, "closed", False):
                raise AudioError(f"{name}: it has been closed")
            yield Source(file, stack.enter_context(SpooledTemporaryFile(_IN_MEMORY)), name)
    except OSError as error:
        raise AudioError(f"{name}: {error.strerror or error}") from error
