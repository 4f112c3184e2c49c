"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import aclosing
from functools import partial
from typing import Self

from tritonclient.grpc.aio import InferenceServerClient

from delayed_fusion.arrays import Floats
from delayed_fusion.audio import Audio, chunks
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.options import IN_FLIGHT, Options
from delayed_fusion.results import Transcript, Update
from delayed_fusion_client.bridge import as_async, as_blocking
from delayed_fusion_client.connection import Connection
from delayed_fusion_client.resume import ResumingSequence
from delayed_fusion_client.sequence import Sequence

DEFAULT_URL = "127.0.0.1:8001"
DEFAULT_TIMEOUT = 100.0
DEFAULT_RESUME_SECONDS = 30.0

AsyncAudio = Audio | AsyncIterable[Floats]


class AsyncClient:
    """`timeout` is the deadline in seconds for the answer to each chunk.

    A stream that loses its connection tries for `resume_seconds` to go on where it was.
    """

    def __init__(
        self,
        server: str | Connection = DEFAULT_URL,
        timeout: float = DEFAULT_TIMEOUT,
        resume_seconds: float = DEFAULT_RESUME_SECONDS,
    ) -> None:
        self._connection = Connection(server) if isinstance(server, str) else server
        self._timeout = timeout
        self._resume_seconds = resume_seconds
        self._triton: InferenceServerClient | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._triton:
            await self._triton.close()
            self._triton = None

    async def transcribe(self, audio: AsyncAudio, options: Options | None = None) -> Transcript:
        return Transcript.join([update async for update in self.updates(audio, options)])

    def stream(
        self, audio: AsyncAudio, options: Options | None = None
    ) -> AsyncGenerator[Update, None]:
        """Decode live, with an update after each step."""
        return self.updates(audio, (options or Options()).over(Options(stream=True)))

    async def updates(
        self, audio: AsyncAudio, options: Options | None = None
    ) -> AsyncGenerator[Update, None]:
        """The answer to each chunk, live or not."""
        options = options or Options()
        if isinstance(audio, AsyncIterable):
            audio = as_blocking(aiter(audio), asyncio.get_running_loop())
        self._triton = self._triton or self._connection.open()
        start = partial(Sequence, self._connection, options, self._timeout)
        sequence = ResumingSequence(
            start(self._triton), start, options.sample_rate, self._resume_seconds
        )
        try:
            async for chunk, last in as_async(chunks(audio, options)):
                yield await sequence.send(chunk, last)
        finally:
            await sequence.close()

    async def transcribe_many(
        self,
        audios: Iterable[AsyncAudio],
        options: Options | None = None,
        in_flight: int = IN_FLIGHT,
        on_update: Callable[[int, Update], object] = lambda index, update: None,
    ) -> AsyncGenerator[Transcript | DelayedFusionError, None]:
        """Each input's transcript or error, in order, with `in_flight` of them at a time."""
        room = asyncio.Semaphore(in_flight)
        started: asyncio.Queue[asyncio.Task[Transcript | DelayedFusionError] | None] = (
            asyncio.Queue()
        )

        async def run(index: int, audio: AsyncAudio) -> Transcript | DelayedFusionError:
            updates = []
            try:
                async with aclosing(self.updates(audio, options)) as answers:
                    async for update in answers:
                        updates.append(update)
                        on_update(index, update)
            except DelayedFusionError as error:
                return error
            finally:
                room.release()
            return Transcript.join(updates)

        async def start_all() -> None:
            try:
                for index, audio in enumerate(audios):
                    await room.acquire()
                    started.put_nowait(asyncio.create_task(run(index, audio)))
            finally:
                started.put_nowait(None)

        starter = asyncio.create_task(start_all())
        try:
            while task := await started.get():
                yield await task
            await starter
        finally:
            starter.cancel()
            while not started.empty():
                if task := started.get_nowait():
                    task.cancel()
