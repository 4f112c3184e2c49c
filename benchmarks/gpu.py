"""The whole pipeline on a GPU, with the torch backend. It downloads nothing.

    python benchmarks/gpu.py [--tape TAPE] [--llm llama-3.2-3b]   # --llm toy suits a CPU

Networks of the real shapes do the work, with random weights, and a tape (see tape.py) steers the
search as the real models did. The baseline is stock transformers in bf16, batched and greedy.
"""

import gc
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import stand_ins
import typer
from load import Load, Trial
from tape import DEFAULT_TAPE, Tape

from delayed_fusion import Options, Recognizer
from delayed_fusion.acoustic.batcher import BATCHES_AT_ONCE
from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_cli.triton.installation import Installation, find_triton
from delayed_fusion_cli.triton.server import Server

FUSED, GREEDY, LIVE = Options(), Options(fusion="none", beam=1), Options(stream=True)
# A number of live streams holds if none fails, and this share of answers comes within the bound.
SHARE, BOUND_SECONDS = 0.95, 0.5
PARTS = ["baseline", "in-process", "files", "live"]


def show(name: str, speed: float, detail: str = "") -> None:
    print(f"| {name} | {speed:,.0f} | {detail} |", flush=True)


def speed_of(run: Callable[[], object], audios: Sequence[Floats], seconds: float) -> float:
    """Seconds of audio a second, over runs that last for `seconds`, after one that warms up."""
    run()
    started, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - started < seconds:
        run()
        runs += 1
    return runs * sum(map(len, audios)) / SAMPLE_RATE / (time.perf_counter() - started)


def windows_of(manifest: Manifest, files: Sequence[Floats], options: Options) -> list[Floats]:
    """Longest first."""
    windows, size = [], 100 * SAMPLE_RATE
    for file in files:
        windower = manifest.model.windower(options)
        for start in range(0, len(file), size):
            windows += windower.push(file[start:][:size], start + size >= len(file)).windows
    return sorted((window.samples for window in windows), key=len, reverse=True)


def baseline(manifest: Manifest, windows: list[Floats], toy: bool, seconds: float) -> None:
    """It gets our windows ready cut and sorted, and makes its features on the GPU."""
    import shapes
    import torch

    model, extractor = shapes.random_granite(toy)
    model, spectra = model.to(shapes.half(torch.bfloat16)), extractor.spectra.to(shapes.DEVICE)
    vocabulary = manifest.model.vocabulary

    @torch.inference_mode()
    def transcribe(size: int) -> None:
        for first in range(0, len(windows), size):
            batch = [torch.from_numpy(window) for window in windows[first : first + size]]
            samples = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True).to(shapes.DEVICE)
            features, rows = spectra(
                samples, torch.tensor([*map(len, batch)], device=samples.device)
            )
            mask = torch.arange(features.shape[1], device=rows.device) < rows[:, None]
            logits = model(features.to(model.dtype), attention_mask=mask.long()).logits
            for best in logits.argmax(dim=-1).cpu():
                # A trained model gives a label for about one frame in four.
                vocabulary.spell(best.unique_consecutive()[::4].tolist())

    sizes = (2,) if toy else (16, 32, 64)
    speeds = {n: speed_of(partial(transcribe, n), windows, seconds / len(sizes)) for n in sizes}
    detail = ", ".join(f"{speed:,.0f} in batches of {size}" for size, speed in speeds.items())
    show("transformers, bf16, greedy", max(speeds.values()), detail)


def in_process(repository: Path, files: list[Floats], seconds: float) -> None:
    manifest = Manifest.read(repository)
    encoder, scorer = stand_ins.encoder(manifest), stand_ins.scorer(manifest)
    scorer.warm_up()
    batching = manifest.batching("encoder")
    for name, options, some in (
        ("files", FUSED, files),
        ("live", LIVE, files[: len(files) // 4 + 1]),
    ):
        windows = [window[:, None] for window in windows_of(manifest, some, options)]
        rest, batches = list(windows), []
        while rest:
            batches.append(rest[: batching.limit(len(rest[0]))])
            del rest[: len(batches[-1])]
        with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
            speed = speed_of(lambda b=batches: [*pool.map(encoder, b)], some, seconds / 4)
        show(
            f"the encoder alone, {name}",
            speed,
            f"{len(windows) / len(batches):.0f} windows a batch",
        )
    with Recognizer(repository, encoders={"encoder": encoder}, score=scorer) as recognizer:
        for name, options in (("greedy", GREEDY), ("fused", FUSED)):
            run = partial(recognizer.transcribe_many, files, options, 64)
            show(f"in-process, {name}", speed_of(lambda r=run: [*r()], files, seconds / 4))


def stages(trial: Trial) -> str:
    added, audio = trial.added, trial.audio_seconds
    rows, padding = added["encoder_rows_total"], added["encoder_padding_rows_total"]
    cpu = {name: ms for name, ms in sorted(trial.cpu.items(), key=lambda p: -p[1]) if ms >= 0.005}
    return "; ".join(
        [
            f"batch {added['windows_total'] / max(1, added['encoder_batches_total']):.1f}",
            f"padding {padding / max(1, rows + padding):.0%}",
            f"encoded {rows / SAMPLE_RATE / audio:.2f}x",
            f"LLM {added['llm_tokens_total'] / audio:.1f} tokens a second",
            f"{added['llm_tokens_total'] / max(1, added['llm_calls_total']):.0f} a call",
            "CPU ms a second: " + ", ".join(f"{name} {ms:.2f}" for name, ms in cpu.items()),
            *(f"{count} failed: {cause}" for cause, count in trial.failures.items()),
        ]
    )


def without_relay(scratch: Path) -> Installation:
    return replace(find_triton(scratch), needs_grpc_relay=False)


def live(server: Server, load: Load, counts: Sequence[int], seconds: float) -> None:
    for count in counts:
        trial = load.trial(server, LIVE, count, seconds)
        median, high = np.quantile(trial.lags, [0.5, SHARE])
        holds = high <= BOUND_SECONDS and not trial.failures
        lags = f"{'holds' if holds else 'FAILS'}: lag {median:.2f} s, {high:.2f} s at {SHARE:.0%}"
        show(f"Triton, {count} live streams", trial.speed, f"{lags}; {stages(trial)}")
        if not holds:
            return


def main(
    tape: Path = DEFAULT_TAPE,
    llm: str = "smollm2-135m",
    part: list[str] = PARTS,
    streams: list[int] = (500, 1000, 1500, 2000, 2500, 3000),
    files: int = 128,
    file_seconds: list[float] = (300.0, 10.0),
    seconds: float = 8,
    relay: bool = False,
    frontends: int = 0,
    searches: int = 0,
    clients: int = 0,
) -> None:
    """Each figure takes about twice `seconds`. `relay` is as for the wheel's Triton in `serve`."""
    toy, cores = llm == "toy", len(os.sched_getaffinity(0))
    given = {"frontend_instances": frontends, "search_instances": searches}
    deployment = {name: count for name, count in given.items() if count}
    with TemporaryDirectory() as folder:
        cache_megabytes = 16 if toy else 16_384
        repository = stand_ins.write_repository(
            Path(folder), tape, llm, cache_megabytes, **deployment
        )
        manifest, audios = (
            Manifest.read(repository),
            Tape(tape).excerpts(files // 2, 20 if toy else 200),
        )
        print("| System | Audio seconds a second | |\n|---|--:|---|")
        if "baseline" in part:
            baseline(manifest, windows_of(manifest, audios, FUSED), toy, seconds)
        if "in-process" in part:
            in_process(repository, audios, seconds)
        gc.collect()
        if not {"files", "live"} & set(part):
            return
        load = Load(tape, clients or max(1, cores // 4))
        with (
            load.pool,
            Server(repository, find_triton=find_triton if relay else without_relay) as server,
        ):
            for length in file_seconds if "files" in part else ():
                for name, options in (("greedy", GREEDY), ("fused", FUSED)):
                    at_once = files * (4 if length < 30 and not toy else 1)
                    trial = load.trial(server, options, at_once, seconds, length)
                    show(f"Triton, files of {length:g} s, {name}", trial.speed, stages(trial))
            live(server, load, streams if "live" in part else (), seconds)


if __name__ == "__main__":
    typer.run(main)
