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
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc import InferenceServerException

from delayed_fusion.arrays import Floats, Ints
from delayed_fusion.audio import read_audio
from delayed_fusion.audio.chunking import chunks
from delayed_fusion.errors import BusyError, ServerError, UnavailableError, first_line
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.repository.layout import batcher_of
from delayed_fusion.wire import MODEL, QUIET_SECONDS, STATUS_MODEL, Status, Work, unpack_error
from delayed_fusion_cli.triton.private_arguments import Private, start_privately
from delayed_fusion_client import AsyncClient, Connection

MAX_INPUT_SECONDS = 3600
_INPUT, _REPORT = "input.json", "report.csv"
_PACKAGE = "perf-analyzer"
_NOT_SHOWN = MODEL, STATUS_MODEL, "watch"
_WINDOWS = 3  # perf_analyzer never reports on fewer.


@dataclass(frozen=True)
class ModelLoad:
    """A model's work during a measurement. `busy` is the share of the time that it was running."""

    busy: float
    milliseconds_a_batch: float
    batch_size: float


@dataclass(frozen=True)
class Measurement:
    """A server under one load. `latency_ms` is that of one chunk, by percentile."""

    streams: int
    audio_seconds_a_second: float
    latency_ms: dict[int, float]
    models: dict[str, ModelLoad]


def find_perf_analyzer() -> str:
    folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
    # pip's command is a script that passes its arguments on, where `ps` would show them.
    folders[:0] = (str(p.locate_file("perf_analyzer/bin")) for p in distributions(name=_PACKAGE))
    path = os.pathsep.join(folders)
    if found := shutil.which("perf_analyzer", path=path):
        return found
    advice = "run `make perf-analyzer` in a clone, or use NVIDIA's SDK image"
    if any(package.version == "0.1.0" for package in distributions(name=_PACKAGE)):
        raise ServerError(
            "the installed perf-analyzer is the empty placeholder that pip picks where glibc is"
            f" older than 2.38: {advice}"
        )
    raise ServerError(f"perf_analyzer is not on PATH: `pip install perf-analyzer`, or {advice}")


def write_input(path: Path, recordings: Iterable[Floats], options: Options) -> float:
    """Write a sequence for each recording, and return the mean length of a chunk in seconds."""
    # perf_analyzer repeats its sequences, which a shared cache would answer for nothing.
    options = options.over(Options(share_cache=False))
    sequences, samples = [], 0
    for recording in recordings:
        steps = []
        for chunk, _ in chunks(recording, options):
            if len(chunk) and samples < MAX_INPUT_SECONDS * SAMPLE_RATE:
                content = {"b64": base64.b64encode(chunk.tobytes()).decode()}
                audio = {"content": content, "shape": [len(chunk)]}
                steps.append({"AUDIO": audio, "OPTIONS": [options.to_json()]})
                samples += len(chunk)
        sequences.append(steps)
        if samples >= MAX_INPUT_SECONDS * SAMPLE_RATE:
            break
    path.write_text(json.dumps({"data": sequences}))
    return samples / SAMPLE_RATE / sum(map(len, sequences))


class PerfAnalyzer:
    def __init__(self, folder: Path, files: Sequence[Path], options: Options) -> None:
        self._binary = find_perf_analyzer()
        self._folder = folder
        self._chunk_seconds = write_input(folder / _INPUT, map(read_audio, files), options)

    def measure(
        self, server: Connection, streams: int, seconds: float, paced: bool = False
    ) -> Measurement:
        """`streams` at once: each as fast as it is answered, or at real time if `paced`.

        It raises a `BusyError` if the server does not admit that many.
        """
        (report := self._folder / _REPORT).unlink(missing_ok=True)
        before = _statistics(server)
        self._run(list(self._command(server, streams, seconds, paced)))
        after = _statistics(server)
        (row,) = csv.DictReader(report.read_text().splitlines())
        return Measurement(
            streams,
            float(row["Inferences/Second"]) * self._chunk_seconds,
            {p: float(row[f"p{p} latency"]) / 1000 for p in (50, 90, 95, 99)},
            {name: _load(*(counts - before[name])) for name, counts in after.items()},
        )

    def _command(
        self, server: Connection, streams: int, seconds: float, paced: bool
    ) -> Iterator[str]:
        first_id = secrets.randbits(30) + 1  # Two streams with one id would both be refused.
        yield from (self._binary, "-m", MODEL, "-u", server.url, "-i", "grpc", "--streaming")
        yield from ("-f", _REPORT, f"--input-data={_INPUT}", "--stability-percentage=100000")
        yield f"--sequence-id-range={first_id}:{first_id + 2**20}"
        yield f"--measurement-interval={round(1000 * seconds / _WINDOWS)}"
        if paced:
            yield f"--request-rate-range={streams / self._chunk_seconds}"
            yield from (f"--num-of-sequences={streams}", "--serial-sequences")
        else:
            yield f"--concurrency-range={streams}"
        if server.uses_tls:
            yield "--ssl-grpc-use-ssl"
        if server.ca_cert:
            yield f"--ssl-grpc-root-certifications-file={Path(server.ca_cert).resolve()}"
        for name, value in server.headers.items():
            yield from ("-H", Private(f"{name}:{value}"))

    def _run(self, command: list[str]) -> None:
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with start_privately(command, dict(os.environ), cwd=self._folder, **pipes) as process:
            output, complaints = process.communicate()
        if isinstance(refusal := unpack_error(complaints + output), BusyError):
            time.sleep(QUIET_SECONDS)  # The streams that it has left behind then count no longer.
            raise BusyError(first_line(refusal))
        if process.returncode or not (self._folder / _REPORT).exists():
            lines = (complaints.strip() or output.strip()).splitlines()
            raise ServerError(f"perf_analyzer failed: {' '.join(lines[-3:])}")


def _statistics(server: Connection) -> dict[str, Ints]:
    """For each model that does real work: the clock and its time at work in nanoseconds, its rows,
    its batches. Triton cannot time a model that answers after `execute`, so those time themselves.
    """

    async def ask() -> tuple[Status, Any]:
        async with AsyncClient(server, timeout=10) as client, server.open() as triton:
            return await client.status(), await triton.get_inference_statistics(
                headers=server.headers, client_timeout=10
            )

    try:
        status, statistics = asyncio.run(ask())
    except InferenceServerException as error:
        raise UnavailableError(
            f"cannot use the server at {server.url}: {error.message()}"
        ) from None
    counts = {}
    for model in statistics.model_stats:
        busy = sum(batch.compute_infer.ns for batch in model.batch_stats) / 1e9
        name = model.name.removesuffix(batcher_of(""))  # A batcher meters its encoder.
        work = status.work.get(name, Work(busy, model.execution_count, model.inference_count))
        row = time.monotonic_ns(), round(1e9 * work.busy_seconds), work.rows, work.batches
        counts[name] = np.array(row)
    return {name: row for name, row in counts.items() if name not in _NOT_SHOWN}


def _load(elapsed: int, working: int, rows: int, batches: int) -> ModelLoad:
    return ModelLoad(working / elapsed, working / 1e6 / max(batches, 1), rows / max(batches, 1))
