"""The limit on uploads and WebSockets at once. One that is idle gives way to a new one."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf

from delayed_fusion.wire import QUIET_SECONDS
from delayed_fusion_gateway.errors import ApiError


@dataclass(eq=False)
class Place:
    """Its holder says until when it is `busy`, on the monotonic clock."""

    eviction: asyncio.Timeout
    busy_until: float = inf

    @property
    def is_idle(self) -> bool:
        return time.monotonic() - self.busy_until >= QUIET_SECONDS


class Places:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: set[Place] = set()

    @property
    def are_all_idle(self) -> bool:
        return all(place.is_idle for place in self._held)

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[Place]:
        """The block is interrupted with an `ApiError` if it must give way."""
        if len(self._held) >= self._limit:
            self._make_room()
        self._held.add(place := Place(asyncio.timeout(None)))
        try:
            async with place.eviction:
                yield place
        except TimeoutError:
            if not place.eviction.expired():
                raise
            message = "this connection was idle, and gave way to a new one"
            raise ApiError(message, status=408, code="idle") from None
        finally:
            self._held.discard(place)

    def _make_room(self) -> None:
        idlest = min(self._held, key=lambda place: place.busy_until)
        if not idlest.is_idle:
            message = f"the gateway is at its limit of {self._limit} connections"
            raise ApiError(message, status=429, code="too_many_connections")
        self._held.remove(idlest)
        idlest.eviction.reschedule(0)
