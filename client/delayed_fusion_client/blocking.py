"""The blocking client: the asyncio one, on an event loop in a thread."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence

from delayed_fusion.audio.recording import Audio
from delayed_fusion.audio.samples import Piece
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.options import IN_FLIGHT, Options
from delayed_fusion.results import Transcript, Update, Word
from delayed_fusion.session import Engine, OnUpdate, Session
from delayed_fusion.wire import Status
from delayed_fusion_client.aio import (
    DEFAULT_RESUME_SECONDS,
    DEFAULT_ROOM_SECONDS,
    DEFAULT_TIMEOUT,
    DEFAULT_URL,
    AsyncClient,
)
from delayed_fusion_client.bridge import LoopThread
from delayed_fusion_client.connection import Connection
from delayed_fusion_client.session import AsyncSession


class Client(Engine):
    """Transcribes on a server. Its arguments are those of `AsyncClient`. Threads may share one."""

    def __init__(
        self,
        server: str | Connection = DEFAULT_URL,
        timeout: float = DEFAULT_TIMEOUT,
        resume_seconds: float = DEFAULT_RESUME_SECONDS,
        room_seconds: float = DEFAULT_ROOM_SECONDS,
    ) -> None:
        self._client = AsyncClient(server, timeout, resume_seconds, room_seconds)
        self._loop = LoopThread()
        self._sessions: set[AsyncSession] = set()

    def close(self) -> None:
        async def wind_up() -> None:
            await asyncio.gather(*(session.close() for session in list(self._sessions)))
            # Streams that were abandoned are still telling the server so.
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=1)
            await self._client.close()

        if not self._loop.is_closed:
            self._loop.run(wind_up())
            self._loop.close()

    def session(self, options: Options | None = None) -> Session:
        async def open_on_the_loop() -> AsyncSession:
            return self._client.session(options)

        return _BlockingSession(self._loop.run(open_on_the_loop()), self._loop, self._sessions)

    def transcribe_many(
        self,
        audios: Iterable[Audio],
        options: Options | None = None,
        in_flight: int = IN_FLIGHT,
        on_update: OnUpdate | None = None,
    ) -> Iterator[Transcript | DelayedFusionError]:
        return self._loop.iterate(
            self._client.transcribe_many(audios, options, in_flight, on_update)
        )

    def status(self) -> Status:
        return self._loop.run(self._client.status())


class _BlockingSession(Session):
    """While it is open it is among `sessions`, so that closing its client closes it too."""

    def __init__(
        self, session: AsyncSession, loop: LoopThread, sessions: set[AsyncSession]
    ) -> None:
        self._session, self._loop, self._sessions = session, loop, sessions
        sessions.add(session)

    def send(
        self,
        chunk: Piece,
        last: bool = False,
        end_turn: bool = False,
        overheard: Sequence[Word] = (),
    ) -> Update:
        try:
            update = self._loop.run(self._session.send(chunk, last, end_turn, overheard))
        except BaseException:
            self.close()
            raise
        if last:
            self.close()
        return update

    def close(self) -> None:
        if self._session in self._sessions:
            self._loop.start(self._session.close())
            self._sessions.discard(self._session)
