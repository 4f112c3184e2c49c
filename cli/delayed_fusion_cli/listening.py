"""What `serve` and `gateway` share: their flags for listening, and the API's socket."""

import os
import socket
from typing import Annotated

import typer

from delayed_fusion.errors import ServerError

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
DrainSeconds = Annotated[
    float, typer.Option(min=0, help="How long live streams may go on after a signal to stop.")
]


def listen(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise cannot_listen(host, port, flag, error) from None


def cannot_listen(host: str, port: int, flag: str, error: OSError) -> ServerError:
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
    return ServerError(f"cannot listen on {host}:{port} ({flag}): {cause}")


def web_address(listener: socket.socket, uses_tls: bool) -> str:
    host, port, *_ = listener.getsockname()
    return f"http{'s' * uses_tls}://{f'[{host}]' if ':' in host else host}:{port}"
