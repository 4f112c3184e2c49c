"""`delayed-fusion perf`"""

import json
import sys
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from delayed_fusion.audio import read_audio
from delayed_fusion.errors import BusyError, RequestError
from delayed_fusion.options import READING, Options
from delayed_fusion_cli.console import print_table
from delayed_fusion_cli.engines import Remote, refuse_models
from delayed_fusion_cli.flags import flags, model_flags, option_flags
from delayed_fusion_export import Recipe, cached_export

if TYPE_CHECKING:
    from delayed_fusion_cli.triton.perf_analyzer import Measurement

_MAX_STREAMS = 1024
_LATENCY_HELP = "Also find how many real-time streams get 95% of their answers within this time."


@option_flags("options", "Decoding", omit=("sample_rate", *READING))
@model_flags
@flags("remote", Remote, "Server")
def perf(
    audio: Annotated[list[Path], typer.Argument(help="Speech like your users'.")],
    concurrency: Annotated[str, typer.Option(help="Numbers of streams at once.")] = "1,2,4,8,16,32",
    seconds: Annotated[float, typer.Option(min=1, help="Length of each measurement.")] = 30,
    max_latency_ms: Annotated[float | None, typer.Option(min=1, help=_LATENCY_HELP)] = None,
    plot: Annotated[Path | None, typer.Option(help="Write a plot to this PNG or SVG.")] = None,
    keep_input: Annotated[
        Path | None, typer.Option(help="Only write perf_analyzer's --input-data to this file.")
    ] = None,
    format_: Annotated[Literal["text", "json"], typer.Option("--format")] = "text",
    *,
    remote: Remote,
    recipe: Recipe,
    options: Options,
) -> None:
    """Measure a server with perf_analyzer. Without --url, it starts one."""
    from delayed_fusion_cli.triton.perf_analyzer import PerfAnalyzer, write_input
    from delayed_fusion_client import Connection

    levels = [int(part) if part.strip().isdecimal() else 0 for part in concurrency.split(",")]
    if not 1 <= min(levels) <= max(levels) <= _MAX_STREAMS:
        raise RequestError(f"--concurrency takes numbers from 1 to {_MAX_STREAMS}, such as 1,8,32")
    if max_latency_ms:
        options = Options(stream=True).over(options)
    if keep_input:
        write_input(keep_input, map(read_audio, audio), options)
        return
    draw = _plotter(plot) if plot else None
    with ExitStack() as stack:
        analyzer = PerfAnalyzer(Path(stack.enter_context(TemporaryDirectory())), audio, options)
        if server := remote.connection():
            refuse_models(recipe, "--url")
        else:
            from delayed_fusion_cli.triton.server import Server

            server = Connection(stack.enter_context(Server(cached_export(recipe))).url)

        def measure(streams: int, paced: bool = False) -> "Measurement":
            print(f"Measuring {streams} {'paced ' * paced}at once", file=sys.stderr)
            return analyzer.measure(server, streams, seconds, paced)

        def holds(streams: int) -> bool:
            try:
                found = measure(streams, paced=True)
            except BusyError:
                return False
            keeps_up = found.audio_seconds_a_second >= 0.9 * streams
            return keeps_up and found.latency_ms[95] <= (max_latency_ms or 0)

        rows = _until_refused(measure, levels)
        ceiling = min(_MAX_STREAMS, int(1.25 * max(r.audio_seconds_a_second for r in rows)) + 1)
        held = largest(holds, ceiling) if max_latency_ms else None
    if format_ == "json":
        print(json.dumps({"measurements": list(map(asdict, rows)), "real_time_streams": held}))
    else:
        _show(rows)
        if held is not None:
            print(f"\nReal-time streams with 95% of answers within {max_latency_ms:g} ms: {held}")
    if draw:
        draw(rows)


def _until_refused(
    measure: "Callable[[int], Measurement]", levels: list[int]
) -> "list[Measurement]":
    """A server admits only as many live streams as it can keep up with."""
    rows: list[Measurement] = []
    for streams in sorted(levels):
        try:
            rows.append(measure(streams))
        except BusyError as refusal:
            if not rows:
                raise
            print(f"{streams} at once are too many: {refusal}", file=sys.stderr)
            break
    return rows


def largest(holds: Callable[[int], bool], ceiling: int) -> int:
    """The largest count up to `ceiling` that holds, by bisection, or 0."""
    return bisect_left(range(1, ceiling + 1), True, key=lambda count: not holds(count))


def _show(rows: "list[Measurement]") -> None:
    percentiles = [f"p{p}, ms" for p in rows[0].latency_ms]
    print_table(
        ["streams", "audio s/s", *percentiles],
        [
            [r.streams, f"{r.audio_seconds_a_second:.1f}", *map(round, r.latency_ms.values())]
            for r in rows
        ],
    )
    print()
    print_table(
        ["streams", "model", "busy", "ms a batch", "batch size"],
        [
            [
                r.streams,
                name,
                f"{m.busy:.0%}",
                f"{m.milliseconds_a_batch:.1f}",
                f"{m.batch_size:.1f}",
            ]
            for r in rows
            for name, m in r.models.items()
        ],
    )


def _plotter(path: Path) -> "Callable[[list[Measurement]], None]":
    """Fails before the measuring, not after it."""
    from matplotlib.figure import Figure

    if path.suffix.lower() not in (".png", ".svg") or not path.parent.is_dir():
        raise RequestError(f"--plot takes a .png or .svg file in a folder that exists, not {path}")

    def draw(rows: "list[Measurement]") -> None:
        figure = Figure(figsize=(9, 3.5), layout="constrained")
        speed, latency = figure.subplots(1, 2)
        streams = [row.streams for row in rows]
        speed.plot(streams, [row.audio_seconds_a_second for row in rows], marker="o")
        for p in (50, 95):
            latency.plot(streams, [row.latency_ms[p] for row in rows], marker="o", label=f"p{p}")
        for axes, label in ((speed, "audio seconds a second"), (latency, "chunk latency, ms")):
            axes.set_xscale("log", base=2)
            axes.set_xticks(streams, map(str, streams))
            axes.set(xlabel="streams at once", ylabel=label, ylim=0)
        latency.legend()
        figure.savefig(path)

    return draw
