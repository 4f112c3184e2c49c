"""The entry point, which turns every expected failure into one line."""

import logging
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from delayed_fusion.errors import DelayedFusionError
from delayed_fusion_cli.adapt import adapt
from delayed_fusion_cli.console import complain
from delayed_fusion_cli.evaluate import evaluate
from delayed_fusion_cli.export import export
from delayed_fusion_cli.gateway import gateway
from delayed_fusion_cli.perf import perf
from delayed_fusion_cli.serve import serve
from delayed_fusion_cli.train_nlm import train_nlm
from delayed_fusion_cli.transcribe import transcribe
from delayed_fusion_cli.tune import tune
from delayed_fusion_cli.upgrade import upgrade

app = typer.Typer(
    help="Speech recognition in which an LLM steers a CTC model's beam search.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
_COMMANDS = transcribe, export, upgrade, serve, gateway, evaluate, tune, perf, adapt, train_nlm
for command in _COMMANDS:
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"delayed-fusion {version('delayed-fusion')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, help="Show the version and exit.")


@app.callback()
def _take_common_flags(_: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    log = logging.getLogger("delayed_fusion")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        sys.exit(app(prog_name="delayed-fusion", standalone_mode=False))
    except typer.TyperException as error:
        if message := error.format_message():
            complain(message)
        sys.exit(2)
    except (DelayedFusionError, OSError) as error:
        for note in getattr(error, "__notes__", ()):
            print(note, file=sys.stderr)
        complain(error)
    except ModuleNotFoundError as error:
        complain(f"{error.name} is not installed: {_remedy(sys.argv[1])}")
    sys.exit(1)


def _remedy(command: str) -> str:
    """pip finds the extras of the installed package, however that was installed."""
    extra = {"serve": "server", "perf": "server", "gateway": "gateway"}.get(command, "local")
    instead = ", or use a server's --url" if command in ("transcribe", "evaluate") else ""
    return f"run pip install 'delayed-fusion[{extra}]'{instead}"
