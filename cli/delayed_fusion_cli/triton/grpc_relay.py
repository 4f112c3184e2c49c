"""A process that takes clients' gRPC calls for a Triton that cannot safely take them itself.

Triton 2.51 can crash when a plain `infer` call is cancelled, and when several requests are in
flight on one gRPC stream. So each request goes on to it on a stream that carries nothing else
until the answer.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import grpc
from google.protobuf.message import DecodeError
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelStreamInferResponse

from delayed_fusion.errors import RequestError
from delayed_fusion.wire import grpc_status, unpack_error

_INFER = "/inference.GRPCInferenceService/ModelInfer"
_STREAM_INFER = "/inference.GRPCInferenceService/ModelStreamInfer"
# It makes an error end the stream, and such a Triton can crash on that too.
_UNSAFE_HEADER = "triton_grpc_error"
# Above the longest chunk at the highest rate, which is 92 MB.
MAX_MESSAGE_BYTES = 2**27
_SERVER = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
_CHANNEL = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
# Of one client's stream. Past this, it is not read until some are answered.
_MAX_UNANSWERED = 1024
_CONNECT_SECONDS, _RECONNECT_SECONDS = 30, 0.5

TRITON_FLAGS = ["--grpc-infer-allocation-pool-size=65536"]
"""Such a Triton still writes to a call's state after the call, so no state may be freed."""

Answer = asyncio.Task[bytes]


class _Lines:
    """One client call's streams to Triton. One that is idle is kept for the next request."""

    def __init__(self, open_stream: Callable[[], Any]) -> None:
        self._open_stream = open_stream
        self._idle: Any = None

    async def ask(self, request: bytes) -> bytes:
        stream, self._idle = self._idle or self._open_stream(), None
        try:
            with suppress(asyncio.InvalidStateError):  # It has ended, and reading says why.
                await stream.write(request)
            response = await stream.read()
        except BaseException:
            stream.cancel()
            raise
        if response is grpc.aio.EOF:
            raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, None, None, "Triton hung up")
        spare, self._idle = self._idle, stream
        await _hang_up(spare)
        return cast("bytes", response)

    async def aclose(self) -> None:
        await _hang_up(self._idle)


async def _hang_up(stream: Any) -> None:
    if stream:
        await stream.done_writing()


class Relay:
    """A gRPC handler for every method. Messages stay bytes."""

    def __init__(self, triton: grpc.aio.Channel) -> None:
        self._triton = triton

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        if details.method == _STREAM_INFER:
            return grpc.stream_stream_rpc_method_handler(self._stream_infer)
        if details.method == _INFER:
            return grpc.unary_unary_rpc_method_handler(self._infer)

        return grpc.unary_unary_rpc_method_handler(partial(self._other, details.method))

    async def _infer(self, request: bytes, context: Any) -> Any:
        async with _failing_with_triton(context), aclosing(self._lines(context)) as lines:
            response = ModelStreamInferResponse.FromString(await lines.ask(request))
        if message := response.error_message:  # One with no code is Triton's own refusal.
            status = grpc_status(unpack_error(message) or RequestError())
            await context.abort(grpc.StatusCode[status], message)
        return response.infer_response.SerializeToString()

    async def _stream_infer(self, requests: Any, context: Any) -> None:
        """A sequence's requests go one after another, and all are answered in order."""
        answers: asyncio.Queue[Answer | None] = asyncio.Queue(_MAX_UNANSWERED)
        newest: dict[bytes, Answer] = {}

        async def ask_in_turn(request: bytes, sequence: bytes, before: Answer | None) -> bytes:
            if before:
                await before
            response = await lines.ask(request)
            if newest[sequence] is asyncio.current_task():
                del newest[sequence]
            return response

        async def read() -> None:
            async for request in requests:
                sequence = _sequence_id(request)
                answer = tasks.create_task(ask_in_turn(request, sequence, newest.get(sequence)))
                newest[sequence] = answer
                await answers.put(answer)
            await answers.put(None)

        async with (
            _failing_with_triton(context),
            aclosing(self._lines(context)) as lines,
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(read())
            while answer := await answers.get():
                await context.write(await answer)

    async def _other(self, name: str, request: bytes, context: Any) -> Any:
        async with _failing_with_triton(context):
            return await self._triton.unary_unary(name)(request, metadata=_headers(context))

    def _lines(self, context: Any) -> _Lines:
        call = self._triton.stream_stream(_STREAM_INFER)
        return _Lines(partial(call, metadata=_headers(context)))


def _sequence_id(request: bytes) -> bytes:
    with suppress(DecodeError):  # Triton says what is wrong with it.
        parameters = ModelInferRequest.FromString(request).parameters
        return bytes(parameters["sequence_id"].SerializeToString())
    return b""


def _headers(context: Any) -> list[tuple[str, str | bytes]]:
    return [(key, value) for key, value in context.invocation_metadata() if key != _UNSAFE_HEADER]


@asynccontextmanager
async def _failing_with_triton(context: Any) -> AsyncIterator[None]:
    """A call that fails gives its status to the client's."""
    failure: Any = None
    try:
        yield
    except* grpc.RpcError as errors:
        failure = errors.exceptions[0]
    if failure:
        await context.abort(failure.code(), failure.details())


async def relay(
    public: str,
    inner: str,
    certificate: str | None,
    key: str | None,
    shared: bool,
    local: str | None,
) -> None:
    """Listen on `public`, say so on stdout, and return when Triton has gone from `inner`.

    Other relays listen there too if the port is `shared`. `local` is a private socket as well,
    with no TLS.
    """
    options = [*_SERVER, ("grpc.so_reuseport", int(shared))]
    async with grpc.aio.insecure_channel(inner, _CHANNEL) as triton:
        server = grpc.aio.server(handlers=[Relay(triton)], options=options)
        if certificate and key:
            pair = Path(key).read_bytes(), Path(certificate).read_bytes()
            server.add_secure_port(public, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(public)
        if local:
            server.add_insecure_port(local)
        await asyncio.wait_for(triton.channel_ready(), _CONNECT_SECONDS)
        await server.start()
        print(flush=True)
        with suppress(TimeoutError):
            while True:
                await triton.wait_for_state_change(grpc.ChannelConnectivity.READY)
                await asyncio.wait_for(triton.channel_ready(), _RECONNECT_SECONDS)
        await server.stop(None)


if __name__ == "__main__":
    asyncio.run(relay(*json.loads(sys.argv[1])))
