"""Failures between the client and the server."""

from delayed_fusion.errors import DelayedFusionError, ModelError, RequestError


class ServerError(DelayedFusionError):
    """The server failed, for a reason that is not in the request."""


class UnavailableError(ServerError):
    """The server cannot be reached, or the connection was lost."""


class DeadlineError(ServerError):
    """The server did not answer a chunk in time."""


def from_message(message: str) -> DelayedFusionError:
    """The error that a model raised, which Triton wraps in words of its own."""
    for kind in (RequestError, ModelError):
        _, found, cause = message.partition(f"{kind.__name__}: ")
        if found:
            return kind(cause)
    return ServerError(" ".join(message.split()))
