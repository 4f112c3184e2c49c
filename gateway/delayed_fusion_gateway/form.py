"""Takes an upload to a file on disk that has no name, within the limits of size and rate."""

import asyncio
import io
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import IO, Any, BinaryIO, Literal, cast

from pydantic import Field
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from delayed_fusion.options import MAX_JSON_BYTES, MAX_TERMS, Options
from delayed_fusion_gateway.errors import ApiError, too_large, unsupported
from delayed_fusion_gateway.hints import Hints

# A body may stall for this long, and must then keep up this rate. Speech takes 1,000 in Opus.
STALL_SECONDS, LEAST_BYTES_A_SECOND = 30, 500
_LISTS = "keywords", "hotwords", "languages", "include", "timestamp_granularities"
_SUFFIX = re.compile(r"\.\w{1,5}$", re.ASCII)

Format = Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]


class Fields(Hints):
    """`live` stands for our option `stream`, whose name OpenAI's field has."""

    response_format: Format = "json"
    stream: bool = False
    live: bool = False
    timestamp_granularities: tuple[Literal["word", "segment"], ...] = ()
    include: tuple[Literal["logprobs"], ...] = ()
    temperature: float = Field(0, ge=0, le=1)  # Nothing is sampled: the best text is given.

    @property
    def upload_options(self) -> Options:
        options = self.options(reserved=["sample_rate"])
        return Options(stream=True).over(options) if self.live else options


class _Upload(io.BufferedIOBase):
    """Of the client's name for it only the suffix is kept, which tells raw G.711."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self.name = "file" + "".join(_SUFFIX.findall(name))

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Once the request has ended, a thread that still reads finds the end of the file."""
        with suppress(ValueError):
            return self._file.seek(offset, whence)
        return 0

    def read(self, size: int | None = -1) -> bytes:
        with suppress(ValueError):
            return self._file.read(-1 if size is None else size)
        return b""


@asynccontextmanager
async def read_form(request: Request, limit_bytes: float) -> AsyncIterator[tuple[Fields, BinaryIO]]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise ApiError("send the audio as multipart/form-data, in a field named 'file'", "file")
    async with aclosing(body_of(request, limit_bytes)) as body:
        parser = _Parser(request.headers, body, max_files=1, max_fields=MAX_TERMS + 100)
        try:
            form = await parser.parse()
        except MultiPartException as error:
            raise ApiError(f"the form cannot be read: {error.message}") from None
        except OSError as error:
            message = f"the gateway cannot store the upload: {error.strerror}"
            raise ApiError(message, status=503, code="no_space") from None
    try:
        if not isinstance(file := form.get("file"), UploadFile):
            raise ApiError("'file' must be a file: with curl, give -F file=@NAME", "file")
        yield _fields(form), cast("BinaryIO", _Upload(file.file, file.filename or ""))
    finally:
        await form.close()


async def body_of(request: Request, limit_bytes: float) -> AsyncGenerator[bytes, None]:
    if int(request.headers.get("content-length", 0)) > limit_bytes:
        raise too_large("the upload", limit_bytes)
    pieces, size, credit = request.stream(), 0, float(STALL_SECONDS)
    while True:
        since = time.monotonic()
        try:
            piece = await asyncio.wait_for(anext(pieces, b""), credit)
        except TimeoutError:
            raise ApiError("the upload has stalled", status=408, code="too_slow") from None
        if not piece:
            return
        if (size := size + len(piece)) > limit_bytes:
            raise too_large("the upload", limit_bytes)
        credit += len(piece) / LEAST_BYTES_A_SECOND - (time.monotonic() - since)
        credit = min(credit, STALL_SECONDS)
        yield piece


class _Parser(MultiPartParser):
    """Starlette limits each field that it holds in memory, but not their sum."""

    _characters = 0

    def on_part_end(self) -> None:
        super().on_part_end()
        name, value = self.items[-1]
        self._characters += len(name) + (len(value) if isinstance(value, str) else 0)
        if self._characters > MAX_JSON_BYTES:
            raise too_large("the text of the form's fields", MAX_JSON_BYTES)


def _fields(form: FormData) -> Fields:
    """An empty field is one that was left out. We choose where to cut, whatever is asked."""
    values: dict[str, Any] = {}
    for key, value in form.multi_items():
        name = key.partition("[")[0]
        if name.startswith("known_speaker"):
            raise unsupported(name, "speakers are told apart by their channel, and not by voice")
        if name in ("file", "chunking_strategy") or not value:
            continue
        if name in _LISTS:
            values.setdefault(name, []).append(value)
        else:
            values[name] = value
    return Fields.model_validate(values)
