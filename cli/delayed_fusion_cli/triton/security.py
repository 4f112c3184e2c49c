"""TLS and the shared secret, as far as Triton has them, and the TLS for HTTP that it lacks."""

import asyncio
import re
import secrets
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from delayed_fusion.errors import RequestError
from delayed_fusion.wire import SECRET_KEY
from delayed_fusion_cli.triton.private_arguments import Private

# No client needs these, and they would let one turn on verbose logs or map the host's memory.
_ADMINISTRATION = "shared-memory,model-repository,trace,logging"
_ADMIN_KEY = "admin-key"
_USE = "inference,metadata,model-config,statistics"


@dataclass(frozen=True)
class Security:
    """What a client needs to get in. Health checks and metrics stay open to all."""

    certificate: Path | None = None
    key: Path | None = None
    secret: str | None = field(default=None, repr=False)
    _admin_key: str = field(default_factory=secrets.token_hex, init=False, repr=False)

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise RequestError("give --tls-cert and --tls-key together")
        if self.secret is not None and not re.fullmatch(r"[\w.~+/=-]{16,}", self.secret, re.ASCII):
            raise RequestError("the secret must be 16 or more letters, digits or any of ._~+/=-")
        if self.certificate:
            self.context()

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate or "", self.key, password="")
        except OSError as error:
            raise RequestError(
                f"{self.certificate} and {self.key} must be a certificate and its unencrypted key,"
                f" in PEM: {error.strerror}"
            ) from None
        return context

    @property
    def launcher_headers(self) -> dict[str, str]:
        """The HTTP headers that open every API."""
        return {_ADMIN_KEY: self._admin_key, SECRET_KEY: self.secret or "none"}

    def triton_flags(self) -> list[str]:
        rules = [f"{_ADMINISTRATION}:{_ADMIN_KEY}={self._admin_key}"]
        if self.secret:
            rules.append(f"{_USE}:{SECRET_KEY}={self.secret}")
        flags: list[str] = [Private(f"--grpc-restricted-protocol={rule}") for rule in rules]
        flags += [Private(f"--http-restricted-api={rule}") for rule in rules]
        return flags

    def grpc_tls_flags(self) -> list[str]:
        files = [f"--grpc-server-cert={self.certificate}", f"--grpc-server-key={self.key}"]
        return [*files, "--grpc-use-ssl=true"] if self.certificate else []


@contextmanager
def tls_relay(listener: socket.socket, context: ssl.SSLContext, port: int) -> Iterator[None]:
    """Take TLS connections on `listener`, and pass their bytes to a port on loopback."""

    async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        try:
            while data := await source.read(2**16):
                target.write(data)
                await target.drain()
        finally:
            target.close()

    async def relay(outer_in: asyncio.StreamReader, outer_out: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            inner_in, inner_out = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(copy(outer_in, inner_out), copy(inner_in, outer_out))
        outer_out.close()

    async def serve() -> None:
        server = await asyncio.start_server(relay, sock=listener, ssl=context)
        await asyncio.to_thread(stop.wait)
        server.close()

    stop = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=5)
