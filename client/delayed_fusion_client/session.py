"""A stream on a server, which outlives a lost connection and a muted microphone."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, Self

from delayed_fusion.audio.samples import Piece
from delayed_fusion.errors import (
    BusyError,
    DeadlineError,
    DelayedFusionError,
    ExpiredError,
    FullError,
    UnavailableError,
)
from delayed_fusion.results import Transcript, Update, Word
from delayed_fusion.session import SessionState
from delayed_fusion.wire import KEEP_ALIVE_SECONDS
from delayed_fusion_client.replay import Splice, Tape
from delayed_fusion_client.sequence import NO_SAMPLES, Sequence

# The errors that a new sequence may get past.
_PASSING = UnavailableError, BusyError, DeadlineError, ExpiredError
# For how long a stream that has had no answer yet tries. A busy replica's neighbour may have room.
_FIRST_SECONDS: dict[type[DelayedFusionError], float] = {UnavailableError: 0.2, BusyError: 1.2}
_RETRY_SECONDS, _QUEUED_RETRY_SECONDS = 0.1, 0.5


class Patience(NamedTuple):
    resume_seconds: float
    room_seconds: float

    def seconds(self, error: DelayedFusionError, was_answered: bool) -> float:
        """For how long a stream tries to get past an error."""
        if was_answered:
            return self.resume_seconds
        first = _FIRST_SECONDS | {FullError: self.room_seconds}
        return min(self.resume_seconds, first.get(type(error), 0))


class AsyncSession:
    """`Session` for asyncio. `async with` closes it.

    `reopen` starts a sequence on a new connection. While `others_run`, a busy server is waited
    for, because it is the caller's own streams that it is busy with.
    """

    def __init__(
        self,
        first: Sequence,
        reopen: Callable[[], Sequence],
        sample_rate: int,
        patience: Patience,
        others_run: Callable[[], bool],
    ) -> None:
        self.is_running = False
        """The server has taken the stream, and is answering it."""
        self._sequence, self._reopen = first, reopen
        self._patience, self._others_run = patience, others_run
        self._state, self._tape, self._splice = SessionState(), Tape(sample_rate), Splice()
        self._lock = asyncio.Lock()  # For the one chunk in flight.
        self._sent_at = 0.0
        self._keeper: asyncio.Task[None] | None = None
        self._broken: DelayedFusionError | None = None  # What the keeper met.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def send(
        self,
        chunk: Piece,
        last: bool = False,
        end_turn: bool = False,
        overheard: Iterable[Word] = (),
    ) -> Update:
        """As `Session.send`."""
        samples = self._state.begin(chunk)
        self._tape.record(samples)
        async with self._lock:
            try:
                if self._broken:
                    raise self._broken
                heard = [word.shifted(-self._splice.start_seconds) for word in overheard]
                update = await self._sequence.send(samples, last, end_turn, heard)
            except _PASSING as error:
                update = await self._resume(error, last, end_turn)
            self._sent_at, self._broken = time.monotonic(), None
        self._state.end(last)
        self.is_running = not last
        if not (self._keeper or last):
            self._keeper = asyncio.create_task(self._keep_alive())
        update = self._splice(update)
        self._tape.trim(update)
        return replace(update, end_of_turn=True) if end_turn and not last else update

    async def close(self) -> None:
        self._state.end(last=True)
        self.is_running = False
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        await self._sequence.close()

    async def _keep_alive(self) -> None:
        """Send empty chunks while the caller sends none. They complete no window, so no text."""
        while self.is_running or self._lock.locked():
            await asyncio.sleep(KEEP_ALIVE_SECONDS / 4)
            async with self._lock:
                quiet = time.monotonic() - self._sent_at >= KEEP_ALIVE_SECONDS
                if quiet and self._state.is_open and not self._broken:
                    try:
                        await self._sequence.send(NO_SAMPLES)
                    except DelayedFusionError as error:
                        self._broken = error
                    self._sent_at = time.monotonic()

    async def _resume(self, error: DelayedFusionError, last: bool, end_turn: bool) -> Update:
        """Replay the tape on new sequences until one answers it, or patience runs out."""
        self.is_running, since = False, time.monotonic()
        while True:
            if queued := isinstance(error, BusyError) and self._others_run():
                since = time.monotonic()
            elif time.monotonic() - since >= self._patience.seconds(error, bool(self._keeper)):
                raise error
            await self._sequence.close()
            await asyncio.sleep(_QUEUED_RETRY_SECONDS if queued else _RETRY_SECONDS)
            self._sequence = self._reopen()
            try:
                return await self._replay(last, end_turn)
            except _PASSING as again:
                error = again

    async def _replay(self, last: bool, end_turn: bool) -> Update:
        *earlier, newest = self._tape.replay()
        updates = [await self._sequence.send(chunk) for chunk in earlier]
        updates.append(await self._sequence.send(newest, last, end_turn))
        self._splice.restart(self._tape.start_seconds)
        whole = Transcript.join(updates)
        return replace(updates[-1], words=whole.words, alternatives=whole.alternatives)
