"""Failures in OpenAI's shape, each with its HTTP status."""

import logging
from typing import Any

from pydantic import ValidationError
from starlette.responses import JSONResponse

from delayed_fusion.errors import (
    AudioError,
    BusyError,
    DeadlineError,
    DelayedFusionError,
    ExpiredError,
    RequestError,
    UnavailableError,
)

_RETRY_AFTER = {"Retry-After": "2"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY_AFTER, 503: _RETRY_AFTER}
# A message may quote what the client sent.
_MESSAGE_CHARACTERS = 2000
log = logging.getLogger("delayed_fusion_gateway")


class ApiError(Exception):
    """`param` names the field at fault. `extra` are fields of our own."""

    def __init__(
        self,
        message: str,
        param: str | None = None,
        status: int = 400,
        code: str = "invalid_value",
        **extra: object,
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = "rate_limit_error" if status == 429 else "invalid_request_error"
        self.fields: dict[str, Any] = {
            "message": message[:_MESSAGE_CHARACTERS],
            "type": "server_error" if status >= 500 else kind,
            "param": param,
            "code": code,
            **extra,
        }

    def response(self) -> JSONResponse:
        return JSONResponse({"error": self.fields}, self.status, _HEADERS.get(self.status))


Refusal = ApiError | DelayedFusionError | ValidationError
REFUSALS = ApiError, DelayedFusionError, ValidationError


def as_api_error(error: Refusal) -> ApiError:
    """Where the server is, and why it failed, are for the operator's log alone."""
    match error:
        case ApiError():
            return error
        case ValidationError():
            return _invalid(error)
        case AudioError():
            before = {"text": error.transcript.text} if error.transcript else {}
            return ApiError(str(error), "file", 400, "invalid_audio", **before)
        case BusyError():
            return ApiError(str(error), status=429, code="server_busy")
        case RequestError() if not isinstance(error, ExpiredError):
            return ApiError(str(error))
    log.warning("The speech server failed: %s", error)
    match error:
        case UnavailableError() | ExpiredError():
            return ApiError("the speech server cannot be reached", None, 503, "server_unavailable")
        case DeadlineError():
            return ApiError("the speech server did not answer in time", None, 504, "server_timeout")
    return ApiError("the speech server failed", None, 500, "server_failed")


def unsupported(param: str, reason: str) -> ApiError:
    return ApiError(f"{param!r} is not supported: {reason}", param, code="unsupported_value")


def too_large(what: str, limit_bytes: float) -> ApiError:
    message = f"{what} is past the limit of {limit_bytes / 2**20:g} MiB"
    return ApiError(message, status=413, code="too_large")


def _invalid(error: ValidationError) -> ApiError:
    problem = error.errors()[0]
    param = ".".join(part for part in problem["loc"] if isinstance(part, str))
    return ApiError(f"{param!r}: {problem['msg']}" if param else problem["msg"], param or None)
