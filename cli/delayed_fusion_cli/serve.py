"""`delayed-fusion serve`"""

import logging
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from delayed_fusion.errors import RequestError
from delayed_fusion.options import PER_STREAM, Options
from delayed_fusion.repository.deployment import DEFAULT_HANG_SECONDS
from delayed_fusion_cli.engines import SECRET_HELP, read_secret, refuse_models
from delayed_fusion_cli.flags import flags, option_flags
from delayed_fusion_cli.gpus import check_gpus
from delayed_fusion_cli.listening import DrainSeconds, Host, Port, listen, web_address
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_gateway.policy import Policy

_API_HELP = "Also offer OpenAI's API and the browser page, on this port."
_HANG_HELP = "Exit when a model has hung for this long. Readiness fails after half of it."
_log = logging.getLogger("delayed_fusion")


@option_flags("defaults", "Default decoding", omit=PER_STREAM)
@flags("policy", Policy, "With --api-port")
@flags("recipe", Recipe, "Models and deployment")
def serve(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="An export. Without it, a cached one.")
    ] = None,
    host: Host = "127.0.0.1",
    grpc_port: Port = 8001,
    http_port: Port = 8000,
    metrics_port: Port = 8002,
    api_port: Annotated[int | None, typer.Option(min=0, max=65535, help=_API_HELP)] = None,
    drain_seconds: DrainSeconds = 30,
    hang_seconds: Annotated[float, typer.Option(min=1, help=_HANG_HELP)] = DEFAULT_HANG_SECONDS,
    tls_cert: Annotated[
        Path | None, typer.Option(help="A PEM chain, for every port but metrics.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    secret_file: Annotated[Path | None, typer.Option(help=SECRET_HELP)] = None,
    *,
    recipe: Recipe,
    policy: Policy,
    defaults: Options,
) -> None:
    """Run a Triton server until it is interrupted."""
    from delayed_fusion.repository.manifest import Manifest
    from delayed_fusion_cli.gateway_process import GatewayProcess
    from delayed_fusion_cli.triton.security import Security
    from delayed_fusion_cli.triton.server import Server

    if directory:
        refuse_models(recipe, "DIR")
        refuse_models(defaults, "DIR")
    if api_port is None and policy.model_fields_set:
        raise RequestError(f"--{min(policy.model_fields_set).replace('_', '-')} needs --api-port")
    security = Security(tls_cert, tls_key, read_secret(secret_file))
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    planned = Manifest.read(directory) if directory else recipe
    if planned.device == "cuda":
        check_gpus(planned.deployment)
    listener = None if api_port is None else listen(host, api_port, "--api-port")
    repository = directory or cached_export(recipe, defaults)
    ports = grpc_port, http_port, metrics_port
    server = Server(repository, host, *ports, security, hang_seconds, has_gateway=bool(listener))
    with suppress(KeyboardInterrupt), server, ExitStack() as beside:
        gateway, ready = None, f"Ready: gRPC on {server.url}, HTTP on {server.http_url}"
        ready += f", metrics on {server.metrics_url}"
        if listener:
            gateway = beside.enter_context(
                GatewayProcess(listener, server.local_url, security, policy)
            )
            ready += f", the page and the API on {web_address(listener, bool(tls_cert))}"
        with suppress(KeyboardInterrupt):
            print(ready, flush=True)
            server.watch(gateway.keep_running if gateway else None)
        _log.info("Draining for up to %g s. A second signal stops at once.", drain_seconds)
        if not server.drain(drain_seconds):
            _log.info("Some streams are still live, and are cut off.")
