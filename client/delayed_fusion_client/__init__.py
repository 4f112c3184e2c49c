"""The gRPC client. It needs no torch and no models."""

from delayed_fusion.errors import BusyError, DeadlineError, ServerError, UnavailableError
from delayed_fusion_client.aio import AsyncClient
from delayed_fusion_client.blocking import Client
from delayed_fusion_client.connection import Connection

__all__ = [
    "AsyncClient",
    "BusyError",
    "Client",
    "Connection",
    "DeadlineError",
    "ServerError",
    "UnavailableError",
]
