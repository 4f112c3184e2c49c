"""What the server and its clients agree on: names, the outputs, and the codes of errors."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from delayed_fusion.errors import (
    BusyError,
    DelayedFusionError,
    ExpiredError,
    FullError,
    ModelError,
    RequestError,
    ServerError,
    UnavailableError,
)
from delayed_fusion.options import MAX_JSON_BYTES, MAX_OVERHEARD_WORDS, MAX_TERM_CHARACTERS
from delayed_fusion.results import Update, Word

MODEL = "transcribe"
OUTPUTS = ("TEXT", "PARTIAL", "RESULT")
STATUS_MODEL = "status"
SECRET_KEY = "api-key"
SECRET_HEADER = f"triton-grpc-protocol-{SECRET_KEY}"
METRIC_PREFIX = "delayed_fusion_"

OVERHEARD = "overheard"
"""A request's parameter: other speakers' new words, as a JSON list of [word, end in seconds]."""
ABANDON_OFFSET = -1
"""An OFFSET that ends a stream, and drops the work on it."""
KEEP_ALIVE_SECONDS = 2
"""How often our client sends an empty chunk while it has no audio."""
QUIET_SECONDS = 10
"""A stream that has sent nothing for this long gives way to others, and holds up no drain."""

# A gRPC stream drops the status of an error, so the message carries a code: "<code>: <cause>".
ERROR_CODES: dict[str, type[DelayedFusionError]] = {
    "RequestError": RequestError,
    "expired.RequestError": ExpiredError,
    "BusyError": BusyError,
    "full.BusyError": FullError,
    "UnavailableError": UnavailableError,
    "ModelError": ModelError,
    "ServerError": ServerError,
}
_CODE_OF = {kind: code for code, kind in ERROR_CODES.items()}
# Triton puts words of its own before the code.
_CODED = re.compile(f"({'|'.join(map(re.escape, ERROR_CODES))}): (.*)", re.DOTALL)
# What Triton refuses before a model of ours sees it has no code, and is known by its words.
_TRITON_ERRORS: dict[str, tuple[type[DelayedFusionError], str]] = {
    "is not healthy": (UnavailableError, "a model's process on the server has died"),
    "Server not ready": (UnavailableError, "the server is stopping"),
    "Server is stopping": (UnavailableError, "the server is stopping"),
    "must specify the START flag": (ExpiredError, "this stream was idle past the server's limit"),
    "protocol is restricted": (RequestError, "the server wants a secret, or another one"),
}
_UPDATE = TypeAdapter(Update)
_Text = Annotated[str, Field(max_length=MAX_TERM_CHARACTERS)]
_OVERHEARD = TypeAdapter(list[tuple[_Text, FiniteFloat]])


@dataclass(frozen=True)
class Work:
    """What a model has done since the server started."""

    busy_seconds: float
    batches: int
    rows: int


@dataclass(frozen=True)
class Status:
    """The answer of the `status` model, as JSON.

    `fingerprint` changes with the models and their default options. `live_load` is the share of
    the encoder that live streams have reserved. `work` is by the model's name. `asr` and `llm` are
    the checkpoints' names, and `languages` the ISO 639-1 codes of the first, if they are known.
    """

    fingerprint: str
    live_load: float
    work: dict[str, Work]
    asr: str = "delayed-fusion"
    llm: str | None = None
    languages: tuple[str, ...] = ()


STATUS = TypeAdapter(Status)


def pack_update(update: Update) -> dict[str, str]:
    result = _UPDATE.dump_json(update, exclude={"text", "partial"}, exclude_none=True).decode()
    return {"TEXT": update.text, "PARTIAL": update.partial, "RESULT": result}


def unpack_update(outputs: Mapping[str, str]) -> Update:
    """Fields that a newer server adds are ignored."""
    fields = {
        **json.loads(outputs["RESULT"]),
        "text": outputs["TEXT"],
        "partial": outputs["PARTIAL"],
    }
    return _UPDATE.validate_python(fields)


def pack_overheard(words: Sequence[Word]) -> str:
    newest = words[-MAX_OVERHEARD_WORDS:]
    return json.dumps([(word.word[:MAX_TERM_CHARACTERS], word.end) for word in newest])


def unpack_overheard(text: object) -> list[Word]:
    with suppress(ValidationError):
        if isinstance(text, str) and len(text) <= MAX_JSON_BYTES:
            newest = _OVERHEARD.validate_json(text)[-MAX_OVERHEARD_WORDS:]
            return [Word(word, end, end, 1.0) for word, end in newest]
    raise RequestError(
        f"parameter {OVERHEARD!r} must be a JSON list of [word, end in seconds],"
        f" with words of up to {MAX_TERM_CHARACTERS} characters"
    )


def pack_error(error: DelayedFusionError) -> str:
    return f"{_CODE_OF.get(type(error), 'ServerError')}: {error}"


def grpc_status(error: DelayedFusionError) -> str:
    """The name of the status with which a plain call fails."""
    if isinstance(error, BusyError | UnavailableError):
        return "UNAVAILABLE"
    return "INVALID_ARGUMENT" if isinstance(error, RequestError) else "INTERNAL"


def unpack_error(message: str) -> DelayedFusionError | None:
    """The error that a message from the server stands for, if it is a known one."""
    if coded := _CODED.search(message):
        return ERROR_CODES[coded[1]](coded[2])
    for words, (kind, meaning) in _TRITON_ERRORS.items():
        if words in message:
            return kind(meaning)
    return None
