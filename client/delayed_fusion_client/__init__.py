"""The gRPC client. It needs no torch and no models."""

from delayed_fusion.errors import BusyError, DeadlineError, ServerError, UnavailableError
from delayed_fusion_client.aio import AsyncClient
from delayed_fusion_client.blocking import Client
from delayed_fusion_client.connection import Connection
from delayed_fusion_client.session import AsyncSession

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "BusyError",
    "Client",
    "Connection",
    "DeadlineError",
    "ServerError",
    "UnavailableError",
]
