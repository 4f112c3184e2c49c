"""`delayed-fusion serve`"""

import logging
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from delayed_fusion.options import PER_STREAM, Options
from delayed_fusion.repository.deployment import DEFAULT_HANG_SECONDS
from delayed_fusion_cli.engines import SECRET_HELP, read_secret, refuse_models
from delayed_fusion_cli.flags import flags, option_flags
from delayed_fusion_cli.gpus import check_gpus
from delayed_fusion_export import Recipe, cached_export

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
_DRAIN_HELP = "How long live streams may go on after a signal to stop."
_HANG_HELP = "Exit when a model has hung for this long. Readiness fails after half of it."
_log = logging.getLogger("delayed_fusion")


@option_flags("defaults", "Default decoding", omit=PER_STREAM)
@flags("recipe", Recipe, "Models and deployment")
def serve(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="An export. Without it, a cached one.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    grpc_port: Port = 8001,
    http_port: Port = 8000,
    metrics_port: Port = 8002,
    drain_seconds: Annotated[float, typer.Option(min=0, help=_DRAIN_HELP)] = 30,
    hang_seconds: Annotated[float, typer.Option(min=1, help=_HANG_HELP)] = DEFAULT_HANG_SECONDS,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM chain, for gRPC and HTTP.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    secret_file: Annotated[Path | None, typer.Option(help=SECRET_HELP)] = None,
    *,
    recipe: Recipe,
    defaults: Options,
) -> None:
    """Run a Triton server until it is interrupted."""
    from delayed_fusion.repository.manifest import Manifest
    from delayed_fusion_cli.triton.security import Security
    from delayed_fusion_cli.triton.server import Server

    if directory:
        refuse_models(recipe, "DIR")
        refuse_models(defaults, "DIR")
    security = Security(tls_cert, tls_key, read_secret(secret_file))
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    planned = Manifest.read(directory) if directory else recipe
    if planned.device == "cuda":
        check_gpus(planned.deployment)
    repository = directory or cached_export(recipe, defaults)
    ports = grpc_port, http_port, metrics_port
    with (
        suppress(KeyboardInterrupt),
        Server(repository, host, *ports, security, hang_seconds) as server,
    ):
        with suppress(KeyboardInterrupt):
            addresses = f"HTTP on {server.http_url}, metrics on {server.metrics_url}"
            print(f"Ready: gRPC on {server.url}, {addresses}", flush=True)
            server.watch()
        _log.info("Draining for up to %g s. A second signal stops at once.", drain_seconds)
        if not server.drain(drain_seconds):
            _log.info("Some streams are still live, and are cut off.")
