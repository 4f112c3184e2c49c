"""`delayed-fusion gateway`"""

import signal
import socket
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from delayed_fusion.errors import RequestError
from delayed_fusion_cli.engines import Remote
from delayed_fusion_cli.flags import flags
from delayed_fusion_cli.listening import DrainSeconds, Host, Port, listen, web_address
from delayed_fusion_gateway.policy import DEFAULT_PORT, Policy


@flags("policy", Policy, "Limits")
@flags("remote", Remote, "The server")
def gateway(
    host: Host = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    drain_seconds: DrainSeconds = 30,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM chain, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    listener_fd: Annotated[int | None, typer.Option(hidden=True)] = None,  # From `serve`.
    *,
    remote: Remote,
    policy: Policy,
) -> None:
    """Offer OpenAI's API and the browser page, in front of a server or a balancer."""
    from delayed_fusion_cli.triton.security import Security
    from delayed_fusion_gateway.server import run

    if not remote.url or not (server := remote.connection()):
        raise RequestError("give the server's --url, such as 127.0.0.1:8001")
    Security(tls_cert, tls_key, server.secret)  # It checks them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    listener = socket.socket(fileno=listener_fd) if listener_fd else listen(host, port, "--port")
    ready = f"Ready: the page and the API on {web_address(listener, bool(tls_cert))}"
    with listener, suppress(KeyboardInterrupt):
        tls = tls_cert, tls_key
        run(listener, server, policy, tls, drain_seconds, lambda: print(ready, flush=True))
