"""`POST /v1/audio/transcriptions`"""

import asyncio
import json
import math
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing
from typing import BinaryIO

from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from delayed_fusion.audio.reading import stated_seconds
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.results import Transcript, Update
from delayed_fusion_gateway import formats
from delayed_fusion_gateway.errors import as_api_error, unsupported
from delayed_fusion_gateway.form import Fields, read_form
from delayed_fusion_gateway.places import Places
from delayed_fusion_gateway.tasks import until_first_ends
from delayed_fusion_gateway.upstream import Upstream

_STREAMED_FORMATS = "json", "text", "diarized_json"
_NOT_BUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class Uploads:
    """An ASGI endpoint, since the file must outlast a streamed answer and no longer."""

    def __init__(self, upstream: Upstream, places: Places, limit_bytes: float) -> None:
        self._upstream, self._places, self._limit_bytes = upstream, places, limit_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        async with self._places.hold(), read_form(request, self._limit_bytes) as (fields, file):
            answer = self._stream if fields.stream else self._answer
            await _while_connected(request, answer(request, fields, file, send))

    async def _answer(self, request: Request, fields: Fields, file: BinaryIO, send: Send) -> None:
        options, languages = fields.upload_options, await self._languages(fields)
        transcript = await self._upstream.client().transcribe(file, options)
        response = await asyncio.to_thread(formats.respond, transcript, fields, languages)
        await response(request.scope, request.receive, send)

    async def _stream(self, request: Request, fields: Fields, file: BinaryIO, send: Send) -> None:
        if fields.response_format not in _STREAMED_FORMATS:
            raise unsupported("stream", f"{fields.response_format!r} is given only whole")
        options, _ = fields.upload_options, await self._languages(fields)
        duration = await asyncio.to_thread(stated_seconds, file)
        file.seek(0)
        async with aclosing(self._upstream.client().updates(file, options)) as updates:
            first = await anext(updates)  # Until then, a refusal can still have its status.
            events = (
                f"data: {json.dumps(event)}\n\n"
                async for event in _events(first, updates, fields, duration)
            )
            await StreamingResponse(
                events, 200, _NOT_BUFFERED, "text/event-stream"
            ).stream_response(send)

    async def _languages(self, fields: Fields) -> list[str]:
        return fields.language_codes((await self._upstream.status()).languages)


async def _events(
    first: Update, rest: AsyncGenerator[Update, None], fields: Fields, duration: float
) -> AsyncGenerator[formats.Json, None]:
    updates = [first]
    yield _delta(first, fields, duration)
    try:
        async for update in rest:
            updates.append(update)
            yield _delta(update, fields, duration)
    except DelayedFusionError as error:
        yield {"type": "error", "error": as_api_error(error).fields}
        return
    transcript = Transcript.join(updates)
    if fields.response_format == "diarized_json":
        for segment in formats.speakers(transcript):
            yield segment
    yield {"type": "transcript.text.done", **formats.plain(transcript, fields)}


def _delta(update: Update, fields: Fields, duration: float) -> formats.Json:
    """One with no text still shows progress, and keeps a proxy from timing out."""
    is_known = 0 < duration < math.inf
    event = {
        "type": "transcript.text.delta",
        "delta": update.text,
        "words": formats.timed_words(update.words),
        "progress": round(min(1, update.stats.audio_seconds / duration), 4) if is_known else None,
    }
    if fields.include:
        event["logprobs"] = formats.logprobs(update.words, update.text[:1].isspace())
    return event


async def _while_connected(request: Request, work: Coroutine[None, None, None]) -> None:
    """Do `work`, but stop if the client, whose body has been read, goes away."""

    async def disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    await until_first_ends(work, disconnection())
