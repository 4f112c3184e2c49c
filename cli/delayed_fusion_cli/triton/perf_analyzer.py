"""Runs NVIDIA's perf_analyzer on real speech, and reads what it and the server measured."""

import asyncio
import base64
import csv
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc import InferenceServerException

from delayed_fusion.arrays import Ints
from delayed_fusion.audio import chunks
from delayed_fusion.errors import ServerError, UnavailableError
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.wire import MODEL
from delayed_fusion_client import Connection

MAX_INPUT_SECONDS = 3600
_INPUT = "input.json"
_WINDOWS = 3  # perf_analyzer never reports on fewer.


@dataclass(frozen=True)
class ModelLoad:
    """`busy` is the share of the time that a model was running. The search's includes the LLM's."""

    busy: float
    milliseconds_a_batch: float
    batch_size: float


@dataclass(frozen=True)
class Measurement:
    """`latency_ms` is that of one chunk, by percentile."""

    streams: int
    audio_seconds_a_second: float
    latency_ms: dict[int, float]
    models: dict[str, ModelLoad]


def find_perf_analyzer() -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if found := shutil.which("perf_analyzer", path=path):
        return found
    advice = "run `make perf-analyzer` in a clone, or use NVIDIA's SDK image"
    if any(package.version == "0.1.0" for package in distributions(name="perf-analyzer")):
        raise ServerError(
            "the installed perf-analyzer is the empty placeholder that pip picks where glibc is"
            f" older than 2.38: {advice}"
        )
    raise ServerError(f"perf_analyzer is not on PATH: `pip install perf-analyzer`, or {advice}")


def write_input(path: Path, files: Sequence[Path], options: Options) -> float:
    """Write a sequence for each file, and return the mean length of a chunk in seconds."""
    # perf_analyzer repeats its sequences, which a shared cache would answer for nothing.
    options = options.over(Options(share_cache=False))
    sequences, samples = [], 0
    for file in files:
        if samples >= MAX_INPUT_SECONDS * SAMPLE_RATE:
            break
        steps = []
        for chunk, _ in chunks(file, options):
            if len(chunk) and samples < MAX_INPUT_SECONDS * SAMPLE_RATE:
                content = {"b64": base64.b64encode(chunk.tobytes()).decode()}
                audio = {"content": content, "shape": [len(chunk)]}
                steps.append({"AUDIO": audio, "OPTIONS": [options.to_json()]})
                samples += len(chunk)
        sequences.append(steps)
    path.write_text(json.dumps({"data": sequences}))
    return samples / SAMPLE_RATE / sum(map(len, sequences))


class PerfAnalyzer:
    def __init__(self, folder: Path, files: Sequence[Path], options: Options) -> None:
        self._binary = find_perf_analyzer()
        self._folder = folder
        self._chunk_seconds = write_input(folder / _INPUT, files, options)

    def measure(
        self, server: Connection, streams: int, seconds: float, paced: bool = False
    ) -> Measurement:
        """`streams` at once: each as fast as it is answered, or at real time if `paced`."""
        load = [f"--concurrency-range={streams}"]
        if paced:
            rate = f"--request-rate-range={streams / self._chunk_seconds}"
            load = [rate, f"--num-of-sequences={streams}", "--serial-sequences"]
        first_id = secrets.randbits(30) + 1  # A START takes over a live stream with its id.
        command = [
            *(self._binary, "-m", MODEL, "-u", server.url, "-i", "grpc", "--streaming", *load),
            f"--input-data={_INPUT}",
            f"--sequence-id-range={first_id}:{first_id + 2**20}",
            f"--measurement-interval={round(1000 * seconds / _WINDOWS)}",
            "--stability-percentage=100000",
            *("-f", "report.csv"),
        ]
        if server.uses_tls:
            command.append("--ssl-grpc-use-ssl")
        if server.ca_cert:
            command.append(f"--ssl-grpc-root-certifications-file={Path(server.ca_cert).resolve()}")
        for name, value in server.headers.items():
            command += ["-H", f"{name}:{value}"]
        (report := self._folder / "report.csv").unlink(missing_ok=True)
        before = _statistics(server)
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        after = _statistics(server)
        if done.returncode or not report.exists():
            lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
            raise ServerError(f"perf_analyzer failed: {' '.join(lines[-3:])}")
        (row,) = csv.DictReader(report.read_text().splitlines())
        return Measurement(
            streams,
            float(row["Inferences/Second"]) * self._chunk_seconds,
            {p: float(row[f"p{p} latency"]) / 1000 for p in (50, 90, 95, 99)},
            {
                name: _load(*(counts - before[name]))
                for name, counts in after.items()
                if name != MODEL
            },
        )


def _statistics(server: Connection) -> dict[str, Ints]:
    """For each model: the clock and its time at work in nanoseconds, its rows, its batches."""

    async def ask() -> Any:
        async with server.open() as client:
            return await client.get_inference_statistics(headers=server.headers, client_timeout=10)

    try:
        models = asyncio.run(ask()).model_stats
    except InferenceServerException as error:
        raise UnavailableError(
            f"cannot use the server at {server.url}: {error.message()}"
        ) from None
    return {
        model.name: np.array(
            [
                time.monotonic_ns(),
                sum(batch.compute_infer.ns for batch in model.batch_stats),
                model.inference_count,
                model.execution_count,
            ]
        )
        for model in models
    }


def _load(elapsed: int, working: int, rows: int, batches: int) -> ModelLoad:
    return ModelLoad(working / elapsed, working / 1e6 / max(batches, 1), rows / max(batches, 1))
