"""The gRPC client. It needs no torch and no models."""

from delayed_fusion_client.aio import AsyncClient
from delayed_fusion_client.blocking import Client
from delayed_fusion_client.errors import DeadlineError, ServerError, UnavailableError

__all__ = ["AsyncClient", "Client", "DeadlineError", "ServerError", "UnavailableError"]
