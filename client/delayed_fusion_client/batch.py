"""Recordings that are on a server together, each with a session for every lane."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from functools import partial

from delayed_fusion.audio.lanes import Chunk, Lane
from delayed_fusion.audio.recording import Audio, Recording
from delayed_fusion.audio.samples import Piece
from delayed_fusion.options import Options
from delayed_fusion.results import Update
from delayed_fusion_client.bridge import as_async
from delayed_fusion_client.merging import merged
from delayed_fusion_client.sequence import NO_SAMPLES
from delayed_fusion_client.session import AsyncSession

AsyncAudio = Audio | AsyncIterable[Piece]
Sessions = dict[Lane, AsyncSession]


class Batch:
    """A recording that the server has no room for waits, as long as another is running."""

    def __init__(
        self, open_session: Callable[[Options, Callable[[], bool]], AsyncSession], options: Options
    ) -> None:
        self._options = options
        self._open_session = partial(open_session, options, self._any_is_running)
        self._sessions: dict[Recording, Sessions] = {}
        # One recording at a time gathers several places. Otherwise each could get only some.
        self._gathering = asyncio.Lock()

    async def updates(self, audio: AsyncAudio, merge: bool = False) -> AsyncGenerator[Update, None]:
        """With `merge`, one update may answer several chunks of a file."""
        recording = Recording(self._options)
        sessions = self._sessions[recording] = {}
        try:
            async for chunk in _chunks(recording, audio, merge and not self._options.stream):
                if chunk.lane not in sessions:
                    await self._open(chunk.beside, sessions)
                heard = recording.take_overheard(chunk.lane)
                update = await sessions[chunk.lane].send(chunk.samples, chunk.last, overheard=heard)
                if chunk.last:
                    await sessions.pop(chunk.lane).close()
                yield recording.place(chunk, update)
        finally:
            del self._sessions[recording]
            await asyncio.gather(*(session.close() for session in sessions.values()))

    async def _open(self, lanes: tuple[Lane, ...], sessions: Sessions) -> None:
        new = {lane: self._open_session() for lane in lanes if lane not in sessions}
        sessions |= new
        if len(lanes) > 1:
            async with self._gathering:
                for session in new.values():
                    await session.send(NO_SAMPLES)

    def _any_is_running(self) -> bool:
        return any(
            sessions and all(session.is_running for session in sessions.values())
            for sessions in self._sessions.values()
        )


async def _chunks(recording: Recording, audio: AsyncAudio, merge: bool) -> AsyncIterator[Chunk]:
    """What may block is read in a thread."""
    if not isinstance(audio, AsyncIterable):
        chunks = recording.chunks(audio)
        async for chunk in as_async(merged(chunks) if merge else chunks):
            yield chunk
        return
    async for piece in audio:
        for chunk in recording.push(piece):
            yield chunk
    for chunk in recording.flush():
        yield chunk
