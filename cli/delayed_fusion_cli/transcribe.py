"""`delayed-fusion transcribe`"""

import json
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from delayed_fusion.arrays import Floats
from delayed_fusion.errors import AudioError, DelayedFusionError, RequestError, UnavailableError
from delayed_fusion.options import Options
from delayed_fusion.results import Transcript, Update
from delayed_fusion_cli import sources
from delayed_fusion_cli.captions import show_captions
from delayed_fusion_cli.console import complain, printable, progress_bar
from delayed_fusion_cli.engines import Remote, Repository, open_engine
from delayed_fusion_cli.flags import flags, model_flags, option_flags
from delayed_fusion_export import Recipe

if TYPE_CHECKING:
    from delayed_fusion import Recognizer
    from delayed_fusion_client import Client

Format = Literal["text", "json"]
Inputs = list[tuple[str, Iterator[Floats]]]


@option_flags("options", "Decoding", omit=("sample_rate",))
@model_flags
@flags("remote", Remote, "Server")
def transcribe(
    audio: Annotated[list[str], typer.Argument(help="Audio or video files. - reads a pipe.")],
    repository: Repository = None,
    format_: Annotated[Format, typer.Option("--format", help="json is one line a file.")] = "text",
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Read at the pace of speech.")
    ] = False,
    *,
    remote: Remote,
    recipe: Recipe,
    options: Options,
) -> int:
    """Transcribe files, in this process or on a server."""
    if audio.count(sources.STDIN) > 1:
        raise RequestError("standard input can be read only once")
    stop = threading.Event()
    inputs: Inputs = []
    for name in audio:
        pieces = (
            sources.listen_to_stdin(stop)
            if name == sources.STDIN
            else sources.read_file(name, stop)
        )
        inputs.append((name, sources.paced(pieces) if realtime else pieces))
    live = options.stream or sources.STDIN in audio
    with (
        open_engine(remote.connection(), repository, recipe, options.uses_llm) as engine,
        sources.stop_at_interrupt(stop) if live else nullcontext(),
    ):
        if options.stream and format_ == "text":
            failures = _caption(engine, inputs, options, stop)
        else:
            failures = _transcribe(engine, inputs, options, format_)
    return 130 if stop.is_set() else int(failures > 0)


def _transcribe(
    engine: "Client | Recognizer", inputs: Inputs, options: Options, format_: Format
) -> int:
    failures = 0
    heard = [0.0] * len(inputs)
    with progress_bar() as progress:
        task = progress.add_task("files", total=len(inputs))

        def show(index: int, update: Update) -> None:
            heard[index] = update.stats.audio_seconds
            progress.update(task, description=f"files, {sum(heard) / 60:.1f} min of audio")

        results = engine.transcribe_many([pieces for _, pieces in inputs], options, on_update=show)
        for (name, _), result in zip(inputs, results, strict=True):
            progress.advance(task)
            if not isinstance(result, Transcript):
                failures += _report(name, result)
            elif format_ == "json":
                print(json.dumps({"file": name, **asdict(result)}), flush=True)
            else:
                print(_label(name, inputs) + result.text, flush=True)
    return failures


def _caption(
    engine: "Client | Recognizer", inputs: Inputs, options: Options, stop: threading.Event
) -> int:
    failures = 0
    for name, pieces in inputs:
        try:
            if not stop.is_set():
                show_captions(engine.updates(pieces, options), _label(name, inputs))
        except DelayedFusionError as error:
            failures += _report(name, error)
    return failures


def _label(name: str, inputs: Inputs) -> str:
    return f"{printable(name)}\t" if len(inputs) > 1 else ""


def _report(name: str, error: DelayedFusionError) -> int:
    if isinstance(error, UnavailableError):  # Every other file would say the same.
        raise error
    complain(error if isinstance(error, AudioError) else f"{name}: {error}")
    return 1
