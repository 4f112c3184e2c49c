"""The speech server, or the balancer, behind the gateway."""

import asyncio
import time
from itertools import cycle

from delayed_fusion.wire import Status
from delayed_fusion_client import AsyncClient, Connection

# Streams are dealt out to this many connections, for a balancer that spreads only those.
_CONNECTIONS = 16
_STATUS_KEPT_SECONDS = 2.0
# OpenAI's clients try again by themselves, so a full server is not waited for.
_ROOM_SECONDS = 1.0


class Upstream:
    def __init__(self, server: Connection) -> None:
        self._clients = [
            AsyncClient(server, room_seconds=_ROOM_SECONDS) for _ in range(_CONNECTIONS)
        ]
        self._turns = cycle(self._clients)
        self._status: asyncio.Task[Status] | None = None
        self._asked_at = 0.0

    def client(self) -> AsyncClient:
        return next(self._turns)

    async def status(self) -> Status:
        """All who ask within a moment share one call."""
        is_old = time.monotonic() - self._asked_at > _STATUS_KEPT_SECONDS
        if not self._status or (is_old and self._status.done()):
            self._status = asyncio.create_task(self.client().status())
            self._asked_at = time.monotonic()
        return await asyncio.shield(self._status)

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients))
