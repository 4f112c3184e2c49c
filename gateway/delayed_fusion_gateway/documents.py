"""`POST /v1/documents`: timed words as text or subtitles, for the page's downloads."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from delayed_fusion.results import Word, document_of
from delayed_fusion.text.subtitles import subtitles
from delayed_fusion_gateway.errors import ApiError
from delayed_fusion_gateway.form import body_of
from delayed_fusion_gateway.places import Places
from delayed_fusion_gateway.policy import MAX_MESSAGE_BYTES

_MOST_WORDS_A_MINUTE = 3000
# One at a time, so that they do not crowd out the event loop.
_WRITER = ThreadPoolExecutor(1)
_Seconds = Annotated[float, Field(ge=0, le=1e7)]


class _Word(BaseModel):
    word: str = Field(max_length=10_000, pattern=r"^\S[^\r\n]*$")
    start: _Seconds
    end: _Seconds
    channel: int | None = Field(None, ge=0, le=63)


class _Document(BaseModel):
    format: Literal["text", "srt", "vtt"]
    words: list[_Word]


async def documents(places: Places, request: Request) -> Response:
    async with places.hold():
        body = b"".join([piece async for piece in body_of(request, MAX_MESSAGE_BYTES)])
        return PlainTextResponse(await asyncio.wrap_future(_WRITER.submit(_write, body)))


def _write(body: bytes) -> str:
    asked = _Document.model_validate_json(body)
    words = [Word(w.word, w.start, w.end, 1.0, w.channel) for w in asked.words]
    words.sort(key=lambda word: word.start)
    _check_pace(words)
    if asked.format == "text":
        return document_of(words)
    return "".join(subtitles(words, asked.format))


def _check_pace(words: list[Word]) -> None:
    """Cues that overlap wait for each other, so a crowd of them would take quadratic time."""
    pairs = zip(words, words[_MOST_WORDS_A_MINUTE:], strict=False)
    is_crowded = any(later.start - word.start < 60 for word, later in pairs)
    if is_crowded or any(word.end - word.start > 60 for word in words):
        limits = f"at most {_MOST_WORDS_A_MINUTE} a minute, and each under a minute long"
        raise ApiError(f"words must be {limits}", "words")
