"""`delayed-fusion serve`"""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from delayed_fusion.options import PER_STREAM, Options
from delayed_fusion_cli.engines import refuse_models
from delayed_fusion_cli.flags import flags, option_flags
from delayed_fusion_export import Recipe, cached_export

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]


@option_flags("defaults", "Default decoding", omit=PER_STREAM)
@flags("recipe", Recipe, "Models")
def serve(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="An export. Without it, a cached one.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    grpc_port: Port = 8001,
    http_port: Port = 8000,
    metrics_port: Port = 8002,
    *,
    recipe: Recipe,
    defaults: Options,
) -> None:
    """Run a Triton server until it is interrupted."""
    from delayed_fusion_cli.triton.server import Server

    if directory:
        refuse_models(recipe, "DIR")
        refuse_models(defaults, "DIR")
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    repository = directory or cached_export(recipe, defaults)
    with (
        suppress(KeyboardInterrupt),
        Server(repository, host, grpc_port, http_port, metrics_port) as server,
    ):
        print(
            f"Ready: gRPC on {server.url}, HTTP on {server.http_url},"
            f" metrics on {server.metrics_url}",
            flush=True,
        )
        server.watch()
