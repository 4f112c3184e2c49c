"""One Triton sequence, on a gRPC stream of its own, with one chunk in flight."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc.aio import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from delayed_fusion.arrays import Floats
from delayed_fusion.errors import DeadlineError, DelayedFusionError, ServerError, UnavailableError
from delayed_fusion.options import Options
from delayed_fusion.results import Update, Word
from delayed_fusion.wire import (
    ABANDON_OFFSET,
    MODEL,
    OUTPUTS,
    OVERHEARD,
    pack_overheard,
    unpack_error,
    unpack_update,
)
from delayed_fusion_client.connection import Connection

NO_SAMPLES = np.empty(0, np.float32)
# How a connection ends when a server, or a replica behind a balancer, goes away.
_LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL, grpc.StatusCode.CANCELLED)
_GOODBYE_SECONDS = 2.0
_Request = dict[str, object]


class Sequence:
    def __init__(
        self,
        connection: Connection,
        options: Options,
        timeout: float,
        shared: InferenceServerClient | None = None,
    ) -> None:
        """With no `shared` channel it opens its own, which may reach another replica."""
        self._triton, self._owns_channel = shared or connection.open(), shared is None
        self._connection, self._url, self._headers = connection, connection.url, connection.headers
        self._options = options
        self._timeout = timeout
        self._id = secrets.randbits(63) | 1  # Two streams with one id would both be refused.
        self._offset = 0
        self._is_open = False  # The server has had its START, and not its END.
        self._awaits_answer = False
        self._requests: asyncio.Queue[_Request | None] = asyncio.Queue()
        self._responses: Any = None

    async def send(
        self,
        chunk: Floats,
        last: bool = False,
        end_turn: bool = False,
        overheard: Iterable[Word] = (),
    ) -> Update:
        inputs = [
            tensor("AUDIO", chunk[None]),
            tensor("OFFSET", np.full((1, 1), self._offset, "i8")),
        ]
        if end_turn:
            inputs.append(tensor("END_TURN", np.ones((1, 1), bool)))
        if first := self._responses is None:
            inputs.append(tensor("OPTIONS", np.array([[self._options.to_json().encode()]], object)))
        if first or self._awaits_answer:  # A wait that was given up has cancelled its call.
            self._end_call()
            self._requests = asyncio.Queue()
            self._responses = self._triton.stream_infer(
                _outgoing(self._requests), headers=self._headers
            )
        self._offset += len(chunk)
        flags: _Request = {"sequence_id": self._id, "sequence_start": first, "sequence_end": last}
        if words := list(overheard):
            flags["parameters"] = {OVERHEARD: pack_overheard(words)}
        self._requests.put_nowait({"model_name": MODEL, "inputs": inputs, **flags})
        self._is_open, self._awaits_answer = not last, True
        result, error = await self._answer(first)
        self._awaits_answer = False
        if error:
            raise unpack_error(error.message()) or ServerError(" ".join(error.message().split()))
        return unpack_update({name: result.as_numpy(name).item().decode() for name in OUTPUTS})

    async def close(self) -> None:
        """Abandon a sequence that was left open, so that the server frees it at once."""
        if self._is_open:
            self._timeout, self._offset = min(self._timeout, _GOODBYE_SECONDS), ABANDON_OFFSET
            with suppress(DelayedFusionError):
                await self.send(NO_SAMPLES, last=True)
        self._end_call()
        if self._owns_channel:
            await self._triton.close()

    def _end_call(self) -> None:
        self._requests.put_nowait(None)
        if self._responses is not None:
            self._responses.cancel()

    async def _answer(self, first: bool) -> Any:
        """The next result and error on the stream, of which one is None."""
        try:
            async with asyncio.timeout(self._timeout):
                return await anext(self._responses)
        except TimeoutError:
            raise DeadlineError(f"{self._url} gave no answer within {self._timeout:g} s") from None
        except StopAsyncIteration:
            self._is_open = False
            raise UnavailableError(f"the server at {self._url} closed the stream") from None
        except grpc.RpcError as failure:
            self._is_open = False
            details = failure.details() or ""
            if first and failure.code() == grpc.StatusCode.INTERNAL:
                details = await self._reason_for_refusal() or details
            kind = UnavailableError if failure.code() in _LOST else ServerError
            lost = kind(await self._connection.unreachable(details))
            raise unpack_error(details) or lost from None

    async def _reason_for_refusal(self) -> str | None:
        """gRPC loses the status of a stream that was closed before our first write."""
        try:
            await self._triton.get_server_metadata(headers=self._headers, client_timeout=2)
        except InferenceServerException as error:
            return str(error.message())
        return None


async def _outgoing(requests: asyncio.Queue[_Request | None]) -> AsyncIterator[_Request]:
    while request := await requests.get():
        yield request


def tensor(name: str, values: NDArray[Any]) -> InferInput:
    result = InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    result.set_data_from_numpy(values)
    return result
