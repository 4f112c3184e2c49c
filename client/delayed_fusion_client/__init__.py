"""The gRPC client. It needs no torch and no models."""

from delayed_fusion.errors import DeadlineError, ServerError, UnavailableError
from delayed_fusion_client.aio import AsyncClient
from delayed_fusion_client.blocking import Client

__all__ = ["AsyncClient", "Client", "DeadlineError", "ServerError", "UnavailableError"]
