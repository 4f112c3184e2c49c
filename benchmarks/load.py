"""Plays a tape to a server through our client, from several processes, and meters the server."""

import asyncio
import math
import multiprocessing
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import chain, count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from tape import Tape

from delayed_fusion import DelayedFusionError, Options, Update
from delayed_fusion.audio.chunking import chunks
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import AsyncClient

_CONNECTIONS, _EXCERPTS = 4, 48
_tape = cache(Tape)


class Job(NamedTuple):
    """One process's part. Streams begin from `start`, and count from `since` to `until`."""

    url: str
    tape: Path
    options: Options
    streams: int
    file_seconds: float
    seed: int
    start: float
    since: float
    until: float


class Outcome(NamedTuple):
    audio_seconds: float
    lags: list[float]
    failures: list[str]


@dataclass(frozen=True)
class Trial:
    """`cpu` is in milliseconds for each second of audio. `added` is the change in each metric."""

    audio_seconds: float
    speed: float
    lags: np.ndarray
    failures: Counter[str]
    cpu: dict[str, float]
    added: dict[str, float]


class Load:
    def __init__(self, tape: Path, processes: int) -> None:
        self._tape, self._processes = tape, processes
        self.pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
        self._warming = [self.pool.submit(_warm, tape) for _ in range(processes)]

    def trial(
        self,
        server: Server,
        options: Options,
        streams: int,
        seconds: float,
        file_seconds: float = 0,
    ) -> Trial:
        """So many live streams at real time, or so many files at once."""
        for warming in self._warming:
            warming.result()
        start = time.monotonic() + 0.5
        since = start + seconds * (0.8 if options.stream else 0.4)
        shares = map(len, np.array_split(range(streams), self._processes))
        common = server.url, self._tape, options
        running = [
            self.pool.submit(
                _run, Job(*common, n, file_seconds, seed, start, since, since + seconds)
            )
            for seed, n in enumerate(shares)
        ]
        (cpu, metrics), (later_cpu, later_metrics) = (
            _meter(server, at) for at in (since, since + seconds)
        )
        outcomes = [outcome.result() for outcome in running]
        audio = max(1e-9, sum(outcome.audio_seconds for outcome in outcomes))
        return Trial(
            audio,
            audio / seconds,
            np.array([*chain(*(outcome.lags for outcome in outcomes))] or [math.nan]),
            Counter(chain(*(outcome.failures for outcome in outcomes))),
            {name: 1000 * (later_cpu[name] - cpu[name]) / audio for name in cpu},
            {name: later_metrics[name] - value for name, value in metrics.items()},
        )


def processes_of(pid: int) -> dict[psutil.Process, str]:
    """A server's, each with its model's name, and the relays among this process's children."""
    server, names = psutil.Process(pid), {}
    for process in [server, *server.children()]:
        instances = (word for word in process.cmdline() if word.endswith(tuple("0123456789")))
        name = next((word for word in instances if word.isidentifier()), "tritonserver")
        names[process] = name.rstrip("_0123456789")
    relays = (p for p in server.parent().children() if "grpc_relay" in " ".join(p.cmdline()))
    return names | dict.fromkeys(relays, "relay")


def cpu_seconds(processes: dict[psutil.Process, str]) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for process, name in processes.items():
        seconds[name] += sum(process.cpu_times()[:2])
    return seconds


def _meter(server: Server, at: float) -> tuple[Counter[str], dict[str, float]]:
    processes = processes_of(server.process.pid)
    clients = (p for p in psutil.Process().children() if "spawn_main" in " ".join(p.cmdline()))
    processes |= dict.fromkeys(clients, "clients")
    time.sleep(max(0, at - time.monotonic()))
    return cpu_seconds(processes), server.metrics()


def _warm(tape: Path) -> None:
    _tape(tape).excerpts(1, 1)
    time.sleep(1)  # So that each process takes one of these.


def _run(job: Job) -> Outcome:
    return asyncio.run(_through_clients(job, _listen if job.options.stream else _upload))


async def _through_clients(job: Job, play: Callable[..., Awaitable[Outcome]]) -> Outcome:
    clients = [AsyncClient(job.url, resume_seconds=0) for _ in range(_CONNECTIONS)]
    seconds = 2 * (job.until - job.start) if job.options.stream else job.file_seconds
    excerpts = _tape(job.tape).excerpts(min(_EXCERPTS, 4 * job.streams), seconds, job.seed)
    if job.options.stream:
        excerpts = [chunks(excerpt, job.options) for excerpt in excerpts]
    plays = (play(job, clients[n % _CONNECTIONS], excerpts, n) for n in range(job.streams))
    outcomes = await asyncio.gather(*plays)
    for client in clients:
        await client.close()
    lags, failures = ([*chain(*(outcome[part] for outcome in outcomes))] for part in (1, 2))
    return Outcome(sum(outcome.audio_seconds for outcome in outcomes), lags, failures)


async def _listen(job: Job, client: AsyncClient, excerpts: list, number: int) -> Outcome:
    """A lag is from the end of a chunk's audio to its answer."""
    # The streams begin one after another, and then run for a while before they count.
    due = job.start + 0.6 * (job.since - job.start) * (number + job.seed / 7) / job.streams
    heard, lags = 0.0, []
    try:
        async with client.session(job.options) as session:
            for chunk, last in excerpts[number % len(excerpts)]:
                due += len(chunk) / SAMPLE_RATE
                await asyncio.sleep(due - time.monotonic())
                await session.send(chunk, last := last or time.monotonic() > job.until)
                if job.since <= (now := time.monotonic()) < job.until:
                    heard += len(chunk) / SAMPLE_RATE
                if due >= job.since and not last:
                    lags.append(now - due)
                if last:
                    break
    except DelayedFusionError as error:
        return Outcome(heard, lags, [str(error)])
    return Outcome(heard, lags, [])


async def _upload(job: Job, client: AsyncClient, excerpts: list, number: int) -> Outcome:
    answered: dict[int, float] = {}
    heard = 0.0

    def count_update(index: int, update: Update) -> None:
        nonlocal heard
        if job.since <= time.monotonic() < job.until:
            heard += update.stats.audio_seconds - answered.get(index, 0)
        answered[index] = update.stats.audio_seconds

    await asyncio.sleep(job.start - time.monotonic())
    turns = takewhile(lambda _: time.monotonic() < job.until, count(number))
    files = (excerpts[turn % len(excerpts)] for turn in turns)
    results = [r async for r in client.transcribe_many(files, job.options, 1, count_update)]
    return Outcome(heard, [], [str(r) for r in results if isinstance(r, DelayedFusionError)])
