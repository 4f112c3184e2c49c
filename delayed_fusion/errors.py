"""Failures that a user can act on. Each message is one line that names the cause."""

from delayed_fusion.results import Transcript


class DelayedFusionError(Exception):
    """Base of every error that this package raises on purpose."""


class AudioError(DelayedFusionError):
    """The audio is missing, unreadable or cut off. `transcript` is of what could be read."""

    transcript: Transcript | None = None


class RequestError(DelayedFusionError):
    """An option, a chunk or a tensor is invalid, or past a limit."""


class ExpiredError(RequestError):
    """The server has dropped this stream, because it sent nothing for too long."""


class DatasetError(DelayedFusionError):
    """A manifest, a folder of references or another text file is malformed."""


class ModelError(DelayedFusionError):
    """A model cannot be found, loaded, exported or run."""


class ServerError(DelayedFusionError):
    """The server failed, for a reason that is not in the request."""


class UnavailableError(ServerError):
    """The server cannot be reached, or the connection was lost."""


class BusyError(ServerError):
    """The server takes no new stream now, because it is full, overloaded or draining."""


class FullError(BusyError):
    """The server is at its limit of streams. Those that stay quiet soon give way."""


class DeadlineError(ServerError):
    """The server did not answer a chunk in time."""


def first_line(error: BaseException) -> str:
    """The part of a third-party error that fits in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
