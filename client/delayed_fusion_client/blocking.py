"""The blocking client: the asyncio one, on an event loop in a thread."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from delayed_fusion.audio import Audio
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.options import IN_FLIGHT, Options
from delayed_fusion.results import Transcript, Update
from delayed_fusion_client.aio import (
    DEFAULT_RESUME_SECONDS,
    DEFAULT_TIMEOUT,
    DEFAULT_URL,
    AsyncClient,
)
from delayed_fusion_client.bridge import as_blocking
from delayed_fusion_client.connection import Connection


class Client:
    """Has the methods of `AsyncClient`, and of `Recognizer`. Threads may share one."""

    def __init__(
        self,
        server: str | Connection = DEFAULT_URL,
        timeout: float = DEFAULT_TIMEOUT,
        resume_seconds: float = DEFAULT_RESUME_SECONDS,
    ) -> None:
        self._client = AsyncClient(server, timeout, resume_seconds)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        async def wind_up() -> None:
            # Streams that were abandoned are still telling the server so.
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=1)
            await self._client.close()

        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(wind_up(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def transcribe(self, audio: Audio, options: Options | None = None) -> Transcript:
        return Transcript.join(self.updates(audio, options))

    def stream(self, audio: Audio, options: Options | None = None) -> Iterator[Update]:
        return as_blocking(self._client.stream(audio, options), self._loop)

    def updates(self, audio: Audio, options: Options | None = None) -> Iterator[Update]:
        return as_blocking(self._client.updates(audio, options), self._loop)

    def transcribe_many(
        self,
        audios: Iterable[Audio],
        options: Options | None = None,
        in_flight: int = IN_FLIGHT,
        on_update: Callable[[int, Update], object] = lambda index, update: None,
    ) -> Iterator[Transcript | DelayedFusionError]:
        results = self._client.transcribe_many(audios, options, in_flight, on_update)
        return as_blocking(results, self._loop)
