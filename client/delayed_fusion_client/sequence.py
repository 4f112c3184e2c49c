"""One Triton sequence, on a gRPC stream of its own, with one chunk in flight."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc.aio import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from delayed_fusion.arrays import Floats
from delayed_fusion.errors import (
    BusyError,
    DeadlineError,
    DelayedFusionError,
    ModelError,
    RequestError,
    ServerError,
    UnavailableError,
)
from delayed_fusion.options import Options
from delayed_fusion.results import Update
from delayed_fusion.wire import MODEL, OUTPUTS, unpack_update
from delayed_fusion_client.connection import Connection

# How a connection ends when a server, or a replica behind a balancer, goes away.
_LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL, grpc.StatusCode.CANCELLED)
# Triton's own words, and what they mean to a user.
_TRITON_ERRORS: dict[str, tuple[type[DelayedFusionError], str]] = {
    "is not healthy": (UnavailableError, "a model's process on the server has died"),
    "Server not ready": (UnavailableError, "the server is stopping"),
    "Server is stopping": (UnavailableError, "the server is stopping"),
    "must specify the START flag": (RequestError, "this stream was idle past the server's limit"),
    "protocol is restricted": (RequestError, "the server wants a secret, or another one"),
}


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
        self._url, self._headers = connection.url, connection.headers
        self._options = options
        self._timeout = timeout
        # Random, because a START takes over any live sequence with its id, whoever owns it.
        self._id = secrets.randbits(63) | 1
        self._offset = 0
        self._holds_slot = False
        self._requests: asyncio.Queue[dict[str, object] | None] = asyncio.Queue()
        self._responses: Any = None

    async def send(self, chunk: Floats, last: bool) -> Update:
        inputs = [_input("AUDIO", chunk[None]), _input("OFFSET", np.array([[self._offset]], "i8"))]
        if first := self._responses is None:
            inputs.append(_input("OPTIONS", np.array([[self._options.to_json().encode()]], object)))
            self._responses = self._triton.stream_infer(self._outgoing(), headers=self._headers)
        self._offset += len(chunk)
        self._holds_slot = not last
        flags = {"sequence_id": self._id, "sequence_start": first, "sequence_end": last}
        self._requests.put_nowait({"model_name": MODEL, "inputs": inputs, **flags})
        try:
            async with asyncio.timeout(self._timeout):
                result, error = await anext(self._responses)
        except TimeoutError:
            raise DeadlineError(f"{self._url} gave no answer within {self._timeout:g} s") from None
        except StopAsyncIteration:
            self._holds_slot = False
            raise UnavailableError(f"the server at {self._url} closed the stream") from None
        except grpc.RpcError as failure:
            self._holds_slot = False
            details = failure.details() or ""
            if first and failure.code() == grpc.StatusCode.INTERNAL:
                details = await self._reason_for_refusal() or details
            kind = UnavailableError if failure.code() in _LOST else ServerError
            lost = kind(f"cannot reach a server at {self._url}: {details}")
            raise _known_error(details) or lost from None
        if error:
            raise _known_error(error.message()) or ServerError(" ".join(error.message().split()))
        return unpack_update({name: result.as_numpy(name).item().decode() for name in OUTPUTS})

    async def close(self) -> None:
        """End a sequence that was left open, so that the server frees it at once."""
        if self._holds_slot:
            self._timeout = min(self._timeout, 2.0)
            with suppress(DelayedFusionError):
                await self.send(np.empty(0, np.float32), last=True)
        self._requests.put_nowait(None)
        if self._responses is not None:
            self._responses.cancel()
        if self._owns_channel:
            await self._triton.close()

    async def _reason_for_refusal(self) -> str | None:
        """gRPC loses the status of a stream that was closed before our first write."""
        try:
            await self._triton.get_server_metadata(headers=self._headers, client_timeout=2)
        except InferenceServerException as error:
            return str(error.message())
        return None

    async def _outgoing(self) -> AsyncIterator[dict[str, object]]:
        while request := await self._requests.get():
            yield request


def _input(name: str, values: NDArray[Any]) -> InferInput:
    tensor = InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    tensor.set_data_from_numpy(values)
    return tensor


def _known_error(message: str) -> DelayedFusionError | None:
    """The error that a model raised, which Triton wraps in words of its own, or one of Triton's."""
    if found := re.search(r"(Busy|Request)Error: (.*)", message, re.DOTALL):
        return (BusyError if found[1] == "Busy" else RequestError)(found[2])
    for words, (kind, meaning) in _TRITON_ERRORS.items():
        if words in message:
            return kind(meaning)
    cause = message.partition("ModelError: ")[2]
    return ModelError(cause) if cause else None
