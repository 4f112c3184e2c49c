"""Runs the app under uvicorn, until a signal and then until its clients are done."""

import asyncio
import gc
import logging
import resource
import socket
import time
from collections.abc import Callable
from pathlib import Path

import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from delayed_fusion_client import Connection
from delayed_fusion_gateway.app import create_app
from delayed_fusion_gateway.errors import log
from delayed_fusion_gateway.places import Places
from delayed_fusion_gateway.policy import MAX_MESSAGE_BYTES, Policy

# A client's pong waits behind the audio that it has sent ahead.
_PONG_SECONDS = 120
_CLOSE_SECONDS = 3


class _WebSocket(WebSocketsSansIOProtocol):
    """uvicorn stops reading at each message, and starts again when the app takes it. At twenty
    messages a second from each client, those system calls cost more than the audio does.
    """

    def send_receive_event_to_app(self) -> None:
        if self.read_paused or not self.queue.empty():
            super().send_receive_event_to_app()
            return
        self.read_paused = True  # So that it is not paused for a message that waits alone.
        super().send_receive_event_to_app()
        self.read_paused = False


class _Server(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        places: Places,
        drain_seconds: float,
        on_ready: Callable[[], object],
    ) -> None:
        super().__init__(config)
        self._places, self._drain_seconds, self._on_ready = places, drain_seconds, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # Or each full collection would walk every module, and stall all clients.
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn itself would close every WebSocket at once."""
        for server in self.servers:
            server.close()
        deadline = time.monotonic() + self._drain_seconds
        while time.monotonic() < deadline and not (self._places.are_all_idle or self.force_exit):
            await asyncio.sleep(0.1)
        await super().shutdown(sockets)


def run(
    listener: socket.socket,
    server: Connection,
    policy: Policy,
    tls: tuple[Path | None, Path | None],
    drain_seconds: float,
    on_ready: Callable[[], object],
) -> None:
    """`tls` is a certificate and its key."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    logging.getLogger("delayed_fusion").setLevel(logging.ERROR)  # Its notes quote a file's tags.
    log.addHandler(logging.StreamHandler())
    places = Places(policy.max_connections)
    config = uvicorn.Config(
        create_app(server, policy, places),
        ssl_certfile=tls[0],
        ssl_keyfile=tls[1],
        ws=_WebSocket,
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_ping_timeout=_PONG_SECONDS,
        ws_per_message_deflate=False,  # It would cost more than all the rest, for audio.
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_level="warning",
        timeout_graceful_shutdown=_CLOSE_SECONDS,
    )
    _Server(config, places, drain_seconds, on_ready).run([listener])
