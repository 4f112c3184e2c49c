"""`/v1/realtime`: one task reads the client's events, and another sends its audio to the server."""

import asyncio
import time
from contextlib import suppress
from math import inf

import pybase64
import pydantic_core
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from delayed_fusion.options import MAX_JSON_BYTES, Options
from delayed_fusion.wire import QUIET_SECONDS
from delayed_fusion_client import AsyncSession
from delayed_fusion_gateway.errors import (
    REFUSALS,
    ApiError,
    Refusal,
    as_api_error,
    too_large,
    unsupported,
)
from delayed_fusion_gateway.formats import Json
from delayed_fusion_gateway.places import Place, Places
from delayed_fusion_gateway.realtime.buffer import Chunk, InputBuffer, Stream
from delayed_fusion_gateway.realtime.items import Items, new_id
from delayed_fusion_gateway.tasks import until_first_ends
from delayed_fusion_gateway.upstream import Upstream

# A client that is this many chunks ahead of the server is not read until that catches up.
_BACKLOG_CHUNKS = 300
# A long message is taken this much at a time, so that other connections get their turns.
_SLICE_BYTES = 2**17
_MOST_COMMAS_BESIDE_AUDIO = 100
_SUBPROTOCOL = "realtime"
_TRY_AGAIN_LATER, _INTERNAL_ERROR, _POLICY_VIOLATION = 1013, 1011, 1008


async def realtime(upstream: Upstream, places: Places, socket: WebSocket) -> None:
    connection = _Connection(socket, upstream)
    with suppress(WebSocketDisconnect):
        try:
            async with places.hold() as place:
                await connection.run(place)
        except REFUSALS as error:
            await connection.fail(as_api_error(error))


class _Connection:
    def __init__(self, socket: WebSocket, upstream: Upstream) -> None:
        self._socket, self._upstream = socket, upstream
        self._id = new_id("sess")
        self._buffer, self._items = InputBuffer(), Items()
        # A time stands for a clearing of the buffer, at that point of the audio.
        self._backlog: asyncio.Queue[Chunk | float] = asyncio.Queue(_BACKLOG_CHUNKS)
        self._stream: Stream | None = None
        self._session: AsyncSession | None = None

    async def run(self, place: Place) -> None:
        await self._upstream.status()  # With no server, the handshake fails.
        offered = self._socket.scope.get("subprotocols", ())
        await self._socket.accept(_SUBPROTOCOL if _SUBPROTOCOL in offered else None)
        await self._describe("session.created")
        place.busy_until = time.monotonic()
        try:
            await until_first_ends(self._read(place), self._relay(place), self._rest())
        finally:
            await self._close_session()

    async def fail(self, error: ApiError) -> None:
        if self._socket.application_state == WebSocketState.CONNECTING:
            await self._socket.send_denial_response(error.response())
            return
        for event in [*self._items.fail(error.fields), {"type": "error", "error": error.fields}]:
            await self._send(event)
        lasting = _INTERNAL_ERROR if error.status >= 500 else _POLICY_VIOLATION
        code = _TRY_AGAIN_LATER if error.status in (408, 429, 503) else lasting
        await self._socket.close(code, error.fields["code"])

    async def _read(self, place: Place) -> None:
        """A bad event is answered with an error, and changes nothing."""
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            event: Json = {}
            try:
                event = _parse(message.get("text") or "")
                await self._handle(event, place)
            except REFUSALS as error:
                await self._refuse(error, event.get("event_id"))

    async def _handle(self, event: Json, place: Place) -> None:
        match event.get("type"):
            case "input_audio_buffer.append":
                await self._append(_audio(event), place)
            case "input_audio_buffer.commit":
                await self._backlog.put(self._buffer.commit())
            case "input_audio_buffer.clear":
                self._buffer.clear()
                await self._backlog.put(self._buffer.seconds)
            case "session.update":
                await self._configure(event)
            case other:
                raise unsupported("type", f"{other!r} is no event of a transcription session")

    async def _append(self, data: bytes, place: Place) -> None:
        for start in range(0, len(data), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            place.busy_until = time.monotonic()
            for chunk in self._buffer.append(data[start : start + _SLICE_BYTES]):
                await self._backlog.put(chunk)

    async def _configure(self, event: Json) -> None:
        config = self._buffer.config.updated(event)
        config.transcription.language_codes((await self._upstream.status()).languages)
        decoding = config.transcription.options(reserved=())
        if config.options != self._buffer.config.options and decoding != Options():
            # Only the server can tell whether it has the models for these, and can spell them.
            async with self._upstream.client().session(decoding) as trial:
                await trial.send(b"", last=True)
        self._buffer.configure(config)
        await self._describe("session.updated")

    async def _relay(self, place: Place) -> None:
        while True:
            if not isinstance(chunk := await self._backlog.get(), Chunk):
                await self._close_session()
                await self._send(self._items.clear(chunk))
                continue
            if chunk.stream is not self._stream or not self._session:
                self._stream = chunk.stream
                self._session = self._upstream.client().session(chunk.stream.options)
            place.busy_until = inf
            update = await self._session.send(chunk.samples, chunk.last, chunk.commits)
            place.busy_until = time.monotonic()
            for event in self._items.hear(chunk, update):
                await self._send(event)
            if chunk.last:
                await self._close_session()

    async def _rest(self) -> None:
        """A client that sends no audio gets its last words, and holds nothing on the server."""
        while True:
            seconds = self._buffer.seconds
            await asyncio.sleep(QUIET_SECONDS / 2)
            if self._buffer.seconds == seconds and self._backlog.empty():
                for chunk in self._buffer.end_stream():
                    self._backlog.put_nowait(chunk)

    async def _close_session(self) -> None:
        if session := self._session:
            await session.close()
            self._session = None

    async def _describe(self, kind: str) -> None:
        await self._send(
            {"type": kind, "session": {"id": self._id, **self._buffer.config.describe()}}
        )

    async def _refuse(self, error: Refusal, event_id: object) -> None:
        cause = {"event_id": event_id if isinstance(event_id, str) else None}
        await self._send({"type": "error", "error": as_api_error(error).fields | cause})

    async def _send(self, event: Json) -> None:
        text = pydantic_core.to_json({"event_id": new_id("event"), **event}).decode()
        await self._socket.send_text(text)


def _parse(message: str) -> Json:
    """Only audio may be long. It is one string, and megabytes of small values are slow to parse."""
    if len(message) > MAX_JSON_BYTES and message.count(",") > _MOST_COMMAS_BESIDE_AUDIO:
        raise too_large("an event other than audio", MAX_JSON_BYTES)
    try:
        event = pydantic_core.from_json(message, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        event = None
    if isinstance(event, dict):
        return event
    raise ApiError(
        "a message must be a JSON object as text, with audio in base64", code="invalid_json"
    )


def _audio(event: Json) -> bytes:
    try:
        return pybase64.b64decode(event["audio"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise ApiError("'audio' must be a string in base64", "audio") from None
