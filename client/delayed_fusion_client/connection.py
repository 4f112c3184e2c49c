"""Where a server is, and how to be let in."""

import asyncio
import os
import re
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tritonclient.grpc.aio import InferenceServerClient

from delayed_fusion.errors import RequestError
from delayed_fusion.wire import SECRET_HEADER

_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # By default a channel that has failed waits for up to two minutes before it tries again.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
]
# What gRPC says when something listens there, but does not speak its protocol.
_HUNG_UP = re.compile("http1.x|parsing HTTP/2|Socket closed|reset by peer|Broken pipe")


@dataclass(frozen=True)
class Connection:
    """`ca_cert` is a PEM file to trust in place of the public authorities, and implies `tls`."""

    url: str
    tls: bool = False
    ca_cert: str | os.PathLike[str] | None = None
    secret: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if "://" in self.url:
            raise RequestError(f"give the server as HOST:PORT, not {self.url!r}")
        if self.ca_cert and not Path(self.ca_cert).is_file():
            raise RequestError(f"the certificate {self.ca_cert} is missing")
        if self.secret and not (self.secret.isascii() and self.secret.isprintable()):
            raise RequestError("the secret holds characters that a header cannot")

    @property
    def uses_tls(self) -> bool:
        return self.tls or bool(self.ca_cert)

    @property
    def headers(self) -> dict[str, str]:
        return {SECRET_HEADER: self.secret} if self.secret else {}

    async def unreachable(self, details: str) -> str:
        """Why a call failed, from what gRPC says of it."""
        if _HUNG_UP.search(details) and await self._answers_http():
            details = "that is the HTTP port; give the gRPC one, which is 8001 by default"
        return f"cannot reach a server at {self.url}: {details}"

    async def _answers_http(self) -> bool:
        host, _, port = self.url.rpartition(":")
        with suppress(OSError, ValueError, TimeoutError, asyncio.IncompleteReadError):
            async with asyncio.timeout(1):
                reader, writer = await asyncio.open_connection(host.strip("[]"), int(port))
                with closing(writer):
                    writer.write(b"GET /v2/health/live HTTP/1.0\r\n\r\n")
                    return await reader.readexactly(7) == b"HTTP/1."
        return False

    def open(self) -> InferenceServerClient:
        return InferenceServerClient(
            self.url, ssl=self.uses_tls, root_certificates=self.ca_cert, channel_args=_CHANNEL
        )
