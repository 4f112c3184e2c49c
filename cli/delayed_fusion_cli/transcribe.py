"""`delayed-fusion transcribe`"""

import errno
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

from delayed_fusion.audio.reading import AudioFile
from delayed_fusion.errors import AudioError, DelayedFusionError, RequestError, UnavailableError
from delayed_fusion.options import Options
from delayed_fusion.results import Transcript, Update, Word
from delayed_fusion.session import Engine
from delayed_fusion.text.subtitles import subtitles
from delayed_fusion_cli import sources
from delayed_fusion_cli.captions import show_captions
from delayed_fusion_cli.console import complain, printable, progress_bar
from delayed_fusion_cli.engines import Remote, Repository, open_engine
from delayed_fusion_cli.flags import flags, model_flags, option_flags
from delayed_fusion_cli.outputs import Format, output_paths, render, replace_file
from delayed_fusion_export import Recipe

Inputs = list[tuple[str, AudioFile]]


@option_flags("options", "Decoding", omit=("sample_rate",))
@model_flags
@flags("remote", Remote, "Server")
def transcribe(
    audio: Annotated[
        list[str], typer.Argument(help="Audio or video files, or folders. - reads a pipe.")
    ],
    repository: Repository = None,
    format_: Annotated[Format, typer.Option("--format", help="json is one line a file.")] = "text",
    output_dir: Annotated[
        Path | None, typer.Option(help="Write a file for each input here.")
    ] = None,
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
    names, places = zip(*sources.find_inputs(audio), strict=True)
    if format_ in ("srt", "vtt"):
        if len(names) > 1 and not output_dir:
            raise RequestError(f"several inputs in --format {format_} need an --output-dir")
        if recipe.llm != "none" or recipe.attention:
            options = options.over(Options(punctuate=True))
    if output_dir:
        output_dir.mkdir(parents=True, exist_ok=True)
    targets = output_paths(places, format_)
    if format_ != "json":  # A subtitle file is UTF-8 whatever the locale, and text must not fail.
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]

    def deliver(index: int, result: Transcript, error: AudioError | None) -> None:
        text = render(names[index], result, format_, error)
        if format_ == "text" and len(names) > 1 and not output_dir:
            text = result.text + "\n"  # A line for each file, and so no paragraphs.
        if output_dir:
            if error and (output_dir / targets[index]).exists():
                raise FileExistsError(errno.EEXIST, "part of a transcript replaces no file")
            replace_file(output_dir / targets[index], text)
            text = printable(str(output_dir / targets[index])) + "\n"
        label = _label(names[index], inputs) if format_ == "text" or output_dir else ""
        print(*(label + line for line in text.splitlines(True)), sep="", end="", flush=True)

    stop = threading.Event()
    inputs = [(name, sources.open_input(name, stop, realtime)) for name in names]
    uses_llm = options.fuses or bool(options.punctuate)
    live = options.stream or sources.STDIN in audio
    with (
        open_engine(remote.connection(), repository, recipe, uses_llm) as engine,
        sources.stop_at_interrupt(stop) if live else nullcontext(),
    ):
        if options.stream and format_ != "json" and not output_dir:
            failures = _caption(engine, inputs, options, format_, stop)
        else:
            failures = _transcribe(engine, inputs, options, deliver)
    return 130 if stop.is_set() else int(failures > 0)


def _transcribe(
    engine: Engine,
    inputs: Inputs,
    options: Options,
    deliver: Callable[[int, Transcript, AudioError | None], None],
) -> int:
    failures = 0
    heard = [0.0] * len(inputs)
    with progress_bar() as progress:
        task = progress.add_task("files", total=len(inputs))

        def show(index: int, update: Update) -> None:
            heard[index] = update.stats.audio_seconds
            progress.update(task, description=f"files, {sum(heard) / 60:.1f} min of audio")

        results = engine.transcribe_many([audio for _, audio in inputs], options, on_update=show)
        for index, result in enumerate(results):
            progress.advance(task)
            try:
                if isinstance(result, Transcript):
                    deliver(index, result, None)
                    continue
                failures += _report(inputs[index][0], result)
                if isinstance(result, AudioError) and result.transcript and result.transcript.text:
                    deliver(index, result.transcript, result)
            except BrokenPipeError:
                raise
            except OSError as error:
                complain(f"{inputs[index][0]}: cannot write its output: {error.strerror}")
                failures += 1
    return failures


def _caption(
    engine: Engine,
    inputs: Inputs,
    options: Options,
    format_: Format,
    stop: threading.Event,
) -> int:
    failures = 0
    for name, audio in inputs:
        try:
            if stop.is_set():
                break
            updates = engine.updates(audio, options)
            if format_ == "srt" or format_ == "vtt":
                _show_subtitles(updates, format_)
            else:
                show_captions(updates, _label(name, inputs))
        except DelayedFusionError as error:
            failures += _report(name, error)
    return failures


def _show_subtitles(updates: Iterable[Update], kind: Literal["srt", "vtt"]) -> None:
    """An error waits for the cue that it cut short."""
    errors = []

    def words() -> Iterator[Word]:
        try:
            yield from (word for update in updates for word in update.words)
        except DelayedFusionError as error:
            errors.append(error)

    for cue in subtitles(words(), kind):
        print(cue, end="", flush=True)
    if errors:
        raise errors[0]


def _label(name: str, inputs: Inputs) -> str:
    return f"{printable(name)}\t" if len(inputs) > 1 else ""


def _report(name: str, error: DelayedFusionError) -> int:
    if isinstance(error, UnavailableError):  # Every other file would say the same.
        raise error
    if isinstance(error.__cause__, IsADirectoryError):
        error = AudioError(f"{name}: the folder holds no audio or video")
    complain(error if isinstance(error, AudioError) else f"{name}: {error}")
    return 1
