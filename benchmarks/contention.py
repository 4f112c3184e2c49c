"""What a live stream waits for beside other clients, on the default server.

python benchmarks/contention.py SPEECH
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import typer
from common import long_file, row

from delayed_fusion import Options
from delayed_fusion.arrays import Floats
from delayed_fusion.audio.chunking import chunks
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import BusyError, Client, DeadlineError
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_export.recipe import DEFAULT_ASR

SECOND = 16000
LIVE = Options(stream=True)
HEAVIEST = Options(beam=256, margin=100, nbest=64, fusion="shallow")


def listen(url: str, samples: Floats) -> list[float] | str:
    """At real time: how long after its audio each answer came, or what became of the stream."""
    lags, due = [], time.monotonic()
    try:
        with Client(url, resume_seconds=0) as client, client.session(LIVE) as session:
            for chunk, last in chunks(samples, LIVE):
                due += len(chunk) / SECOND
                time.sleep(max(0, due - time.monotonic()))
                session.send(chunk, last)
                lags.append(time.monotonic() - due)
    except BusyError:
        return "shed" if lags else "refused"
    return lags


@contextmanager
def repeating(
    url: str, samples: Floats, options: Options, clients: int, timeout: float
) -> Iterator:
    """Clients that each send `samples` in one request, again and again."""

    def work() -> None:
        with Client(url, timeout, resume_seconds=0) as client:
            while not stop.is_set():
                try:
                    client.session(options).send(samples, last=True)
                except DeadlineError:
                    return

    stop = threading.Event()
    with ThreadPoolExecutor(16) as pool:
        workers = [pool.submit(work) for _ in range(clients)]
        yield
        stop.set()
        for worker in workers:
            worker.result()


def main(speech: Path, asr: str = DEFAULT_ASR, seconds: int = 20, streams: int = 16) -> None:
    """`streams` should be twice what the machine can carry."""
    samples, _ = long_file(speech, "test")
    with Server(cached_export(Recipe(asr=asr))) as server, Client(server.url) as client:
        times = []
        for _ in range(3):
            started = time.monotonic()
            client.transcribe(samples[: 29 * SECOND])
            times.append(time.monotonic() - started)
        print(f"One file window of 29 s takes {min(times):.2f} s.")

        row("beside", "answered after, median", "95%", "most")
        others = {
            "nothing": (samples, Options(), 0),
            "a request of 120 s": (samples[: 120 * SECOND], Options(), 1),
            "16 files": (samples[: 30 * SECOND], Options(), 16),
            "the heaviest search": (samples[: 15 * SECOND], HEAVIEST, 1),
            "the heaviest search, live": (samples[: 15 * SECOND], HEAVIEST.over(LIVE), 1),
        }
        for name, load in others.items():
            with repeating(server.url, *load, timeout=seconds + 8):
                lags = listen(server.url, samples[-seconds * SECOND :])
            row(name, *([lags] if isinstance(lags, str) else np.quantile(lags, [0.5, 0.95, 1])))
            while (
                server.metrics()["chunks_received_total"]
                > server.metrics()["chunks_answered_total"]
            ):
                time.sleep(0.5)

        row("streams at once", "admitted", "shed", "answered after, median", "95%", "most")
        parts = [part[: seconds * SECOND] for part in np.array_split(samples, streams)]
        with ThreadPoolExecutor(streams) as pool:
            results = list(pool.map(listen, [server.url] * streams, parts))
        lags = [lag for result in results if isinstance(result, list) for lag in result]
        counts = streams - results.count("refused"), results.count("shed")
        row(streams, *counts, *np.quantile(lags, [0.5, 0.95, 1]))


if __name__ == "__main__":
    typer.run(main)
