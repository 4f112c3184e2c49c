"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from functools import partial
from typing import Self

import numpy as np
from tritonclient.grpc.aio import InferenceServerClient
from tritonclient.utils import InferenceServerException

from delayed_fusion.errors import DelayedFusionError, UnavailableError
from delayed_fusion.options import IN_FLIGHT, Options, as_options
from delayed_fusion.results import Transcript, Update
from delayed_fusion.session import OnUpdate, as_inputs, conclude, live
from delayed_fusion.wire import QUIET_SECONDS, STATUS, STATUS_MODEL, Status, unpack_error
from delayed_fusion_client.batch import AsyncAudio, Batch
from delayed_fusion_client.connection import Connection
from delayed_fusion_client.sequence import Sequence, tensor
from delayed_fusion_client.session import AsyncSession, Patience

DEFAULT_URL = "127.0.0.1:8001"
DEFAULT_TIMEOUT = 100.0
DEFAULT_RESUME_SECONDS = 30.0
DEFAULT_ROOM_SECONDS = QUIET_SECONDS + 2  # By then, any idle stream has given way.

Result = Transcript | DelayedFusionError


class AsyncClient:
    """Has the methods of `Engine`, for asyncio. `timeout` is for the answer to each chunk.

    A stream that loses its server tries for `resume_seconds` to go on where it was. A new one
    waits for up to `room_seconds` if the server is full.
    """

    def __init__(
        self,
        server: str | Connection = DEFAULT_URL,
        timeout: float = DEFAULT_TIMEOUT,
        resume_seconds: float = DEFAULT_RESUME_SECONDS,
        room_seconds: float = DEFAULT_ROOM_SECONDS,
    ) -> None:
        self._connection = Connection(server) if isinstance(server, str) else server
        self._timeout = timeout
        self._patience = Patience(resume_seconds, room_seconds)
        self._triton: InferenceServerClient | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._triton:
            await self._triton.close()
            self._triton = None

    def session(self, options: Options | None = None) -> AsyncSession:
        return self._session(as_options(options), lambda: False)

    async def transcribe(self, audio: AsyncAudio, options: Options | None = None) -> Transcript:
        (result,) = [result async for result in self.transcribe_many([audio], options)]
        if isinstance(result, DelayedFusionError):
            raise result
        return result

    def stream(
        self, audio: AsyncAudio, options: Options | None = None
    ) -> AsyncGenerator[Update, None]:
        return self.updates(audio, live(options))

    def updates(
        self, audio: AsyncAudio, options: Options | None = None
    ) -> AsyncGenerator[Update, None]:
        return Batch(self._session, as_options(options)).updates(audio)

    async def transcribe_many(
        self,
        audios: Iterable[AsyncAudio],
        options: Options | None = None,
        in_flight: int = IN_FLIGHT,
        on_update: OnUpdate | None = None,
    ) -> AsyncGenerator[Result, None]:
        """If the server has room for fewer than `in_flight`, the others wait for those."""
        batch, room = Batch(self._session, as_options(options)), asyncio.Semaphore(in_flight)
        started: asyncio.Queue[asyncio.Task[Result] | None] = asyncio.Queue()

        async def run(index: int, audio: AsyncAudio) -> Result:
            updates = []
            try:
                async with aclosing(batch.updates(audio, merge=True)) as answers:
                    async for update in answers:
                        updates.append(update)
                        if on_update:
                            on_update(index, update)
            except DelayedFusionError as error:
                return conclude(updates, error)
            finally:
                room.release()
            return conclude(updates, None)

        async def start_all() -> None:
            try:
                for index, audio in enumerate(as_inputs(audios)):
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

    async def status(self) -> Status:
        """Which models the server runs, and how busy they are."""
        ask, connection = [tensor("ASK", np.ones((1, 1), bool))], self._connection
        try:
            answer = await self._channel().infer(
                STATUS_MODEL, ask, headers=connection.headers, client_timeout=self._timeout
            )
        except InferenceServerException as error:
            lost = UnavailableError(await connection.unreachable(error.message()))
            raise unpack_error(error.message()) or lost from None
        return STATUS.validate_json(answer.as_numpy("STATUS").item())

    def _channel(self) -> InferenceServerClient:
        self._triton = self._triton or self._connection.open()
        return self._triton

    def _session(self, options: Options, others_run: Callable[[], bool]) -> AsyncSession:
        start = partial(Sequence, self._connection, options, self._timeout)
        first = start(self._channel())
        return AsyncSession(first, start, options.sample_rate, self._patience, others_run)
