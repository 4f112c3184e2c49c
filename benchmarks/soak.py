"""Runs good and bad clients against one server, and fails if it suffers.

python benchmarks/soak.py [--minutes 20]
"""

import random
import secrets
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import tritonclient.grpc as grpc
import typer
from common import row, wer

from delayed_fusion import Options
from delayed_fusion.audio import read_audio
from delayed_fusion.evaluation.datasets import read_dataset
from delayed_fusion.wire import unpack_error
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import BusyError, Client
from delayed_fusion_export import cached_export

SAMPLES = read_dataset(Path(__file__).parents[1] / "samples/manifest.jsonl")
CLIPS = [read_audio(sample.audio) for sample in SAMPLES]
GOOD = [
    {},
    {"stream": True, "latency": 6},
    {"nbest": 3},
    {"hotwords": ["dashwood"]},
    {"fusion": "shortest"},
]
BAD_OPTIONS = [b"{", b'{"beam": 0}', b'{"beem": 2}', b"\xff"]
WARM_UP_SHARE = 0.25


def good(url: str, draw: random.Random) -> str:
    index, options = draw.randrange(len(CLIPS)), Options(**draw.choice(GOOD))
    with Client(url, resume_seconds=0) as client:
        text = client.transcribe(CLIPS[index], options).text
    return "good" if wer([SAMPLES[index].reference], [text]) <= 25 else f"failed: {text}"


def raw(url: str, samples: np.ndarray, options: bytes, deadline: float = 100) -> None:
    """A first chunk, and then nothing: no END, and no goodbye."""
    inputs = [
        grpc.InferInput("AUDIO", [1, len(samples)], "FP32").set_data_from_numpy(samples[None]),
        grpc.InferInput("OPTIONS", [1, 1], "BYTES").set_data_from_numpy(
            np.array([[options]], object)
        ),
    ]
    with grpc.InferenceServerClient(url) as client:
        flags = {"sequence_id": secrets.randbits(62) + 1, "sequence_start": True}
        client.infer("transcribe", inputs, client_timeout=deadline, **flags)


def abandoned(url: str, draw: random.Random) -> str:
    raw(url, draw.choice(CLIPS)[:40_000], draw.choice([b"{}", b'{"stream": true}']))
    return "abandoned"


def cancelled(url: str, draw: random.Random) -> str:
    try:
        raw(url, np.concatenate(CLIPS), b"{}", deadline=10 ** draw.uniform(-3, 0.5))
    except grpc.InferenceServerException as error:
        if "DEADLINE" not in error.status():
            raise
    return "cancelled"


def malformed(url: str, draw: random.Random) -> str:
    poisoned = np.full(1000, draw.choice([np.nan, np.inf]), np.float32)
    try:
        raw(url, *draw.choice([(poisoned, b"{}"), (CLIPS[0], draw.choice(BAD_OPTIONS))]))
    except grpc.InferenceServerException:
        return "malformed"
    return "failed: a malformed stream was taken"


def main(minutes: int = 20, workers: int = 4, rest_seconds: float = 1.0) -> None:
    counts, megabytes = Counter(), []
    behaviours = [good, good, abandoned, cancelled, malformed]

    def work(seed: int) -> None:
        draw = random.Random(seed)
        while time.monotonic() < deadline:
            try:
                counts[draw.choice(behaviours)(server.url, draw)] += 1
            except Exception as error:
                busy = isinstance(unpack_error(str(error)) or error, BusyError)
                counts["refused as busy" if busy else f"failed: {error}"] += 1
            time.sleep(draw.uniform(0, 2 * rest_seconds))

    with Server(cached_export()) as server, ThreadPoolExecutor(workers) as pool:
        deadline = time.monotonic() + 60 * minutes
        pool.map(work, range(workers))
        processes = [psutil.Process(server.process.pid), *server.children.values()]
        row("minute", "MB", "live streams", "streams so far")
        for minute in range(1, minutes + 1):
            time.sleep(60)
            if server.process.poll() is not None:
                deadline = 0
                sys.exit(f"The server has died:\n{''.join(server.log)}")
            megabytes.append(sum(p.memory_full_info().pss for p in processes) // 2**20)
            row(minute, megabytes[-1], round(server.metrics()["live_streams"]), dict(counts))
    growth = megabytes[-1] / megabytes[int(WARM_UP_SHARE * (minutes - 1))] - 1
    print(f"Memory after warm-up: {growth:+.1%}")
    raise typer.Exit(growth > 0.1 or any(name.startswith("failed") for name in counts))


if __name__ == "__main__":
    typer.run(main)
