"""A chunk's answer on its way from the search, through the `watch` steps, to the client.

The search gives its answer to the next step if it has it soon. If not, it gives a promise, and
leaves the answer in a file on the board when it is ready.
"""

import time
from contextlib import suppress
from typing import NamedTuple, Self

from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.repository.deployment import MAX_STREAMS
from delayed_fusion.results import Update
from delayed_fusion.wire import MODEL, pack_error, pack_update, unpack_error
from delayed_fusion_backends.board import Board

# No step of a chain waits this long to be started.
_UNCLAIMED_SECONDS = 60


class Answer(NamedTuple):
    """The tensor ANSWER. With no `body` it is a promise. `step` counts the waits so far."""

    slot: int
    ticket: int
    chunk: int
    step: int = 0
    body: str = ""

    def pack(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def unpack(cls, tensor: bytes) -> Self:
        with suppress(ValueError):
            *numbers, body = tensor.decode().split(" ", 4)
            slot, ticket, chunk, step = map(int, numbers)
            if 0 <= slot < MAX_STREAMS and all(0 <= n < 2**63 for n in (ticket, chunk, step)):
                return cls(slot, ticket, chunk, step, body)
        raise RequestError(f"ANSWER must come from the search: call {MODEL!r}")

    def outputs(self) -> list[str]:
        """TEXT, PARTIAL and RESULT, or the chunk's error."""
        parts = self.body.split("\n")
        if len(parts) != 3:
            raise unpack_error(self.body) or RequestError(f"this is no answer: call {MODEL!r}")
        return parts


def pack_body(result: Update | DelayedFusionError) -> str:
    """An update as three lines, and an error as one."""
    if isinstance(result, DelayedFusionError):
        return " ".join(pack_error(result).split("\n"))
    return "\n".join(pack_update(result).values())


class Promise:
    """The file for one late answer. It is renamed when it is whole."""

    def __init__(self, board: Board, answer: Answer) -> None:
        self._open = board.folder / f"answer.{answer.ticket}.{answer.chunk}.open"
        self._kept = self._open.with_suffix(".kept")

    def make(self) -> None:
        self._open.touch()

    def keep(self, body: str) -> None:
        with suppress(FileNotFoundError):  # Its client has gone.
            with self._open.open("r+b") as file:
                file.write(body.encode())
            self._open.rename(self._kept)

    def collect(self) -> str:
        """The answer's body, or nothing while the search is still at work."""
        if self._open.exists():
            return ""
        try:
            return self._kept.read_bytes().decode()
        except FileNotFoundError:
            raise RequestError(f"no such answer has been promised: call {MODEL!r}") from None
        finally:
            self._kept.unlink(missing_ok=True)

    def drop(self) -> None:
        for path in (self._open, self._kept):
            path.unlink(missing_ok=True)


def drop_unclaimed(board: Board) -> None:
    """Delete the answers whose chain Triton has ended."""
    for path in board.folder.glob("answer.*.kept"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _UNCLAIMED_SECONDS:
                path.unlink()
