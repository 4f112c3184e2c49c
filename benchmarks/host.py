"""The host's own cost, on a real server with no networks. perf_analyzer plays a tape to it.

    python benchmarks/host.py [--tape TAPE] [--beside PARAKEET_TAPE]
    python benchmarks/host.py --graph   # how a native backend's batches come out

`--beside` also runs release 0.2.0, commit 5fc7d2e, on a tape of its own default model.
"""

import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import urlopen

import stand_ins
import typer
from common import row
from gpu import without_relay
from load import cpu_seconds, processes_of
from prometheus_client.parser import text_string_to_metric_families
from revisions import unpack
from tape import DEFAULT_TAPE, Tape

from delayed_fusion import Options
from delayed_fusion.wire import METRIC_PREFIX, MODEL
from delayed_fusion_cli.triton.installation import find_triton, models_python
from delayed_fusion_cli.triton.perf_analyzer import find_perf_analyzer, write_input
from delayed_fusion_cli.triton.server import Server

# More live streams than this run slower than real time, so that a small machine can hold them.
MOST_CHUNKS_A_SECOND = 200
# Windows reach their usual length after this many chunks of each stream.
_SETTLING_CHUNKS = 5


class Running(NamedTuple):
    pid: int
    url: str
    metrics_url: str


@contextmanager
def this_checkout(tape: Path, relay: bool, **deployment: object) -> Iterator[Running]:
    with TemporaryDirectory() as folder:
        repository = stand_ins.write_repository(Path(folder), tape, None, **deployment)
        with Server(repository, find_triton=find_triton if relay else without_relay) as server:
            yield Running(server.process.pid, server.url, server.metrics_url)


@contextmanager
def last_release(checkout: Path, tape: Path) -> Iterator[Running]:
    command = [models_python(), "-c", "import host_0_2_0; host_0_2_0.serve()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    (checkout / "host_0_2_0.py").write_text(Path(__file__).with_name("host_0_2_0.py").read_text())
    Tape(tape).save_tables(checkout / "tables.npz")
    with subprocess.Popen(command, cwd=checkout, **pipes) as process:
        pid, *urls = process.stdout.readline().split()
        yield Running(int(pid), *urls)


def sample(server: Running) -> tuple[Counter[str], Counter[str], float, float]:
    """CPU seconds by process, the metrics, memory in MB, and the time."""
    text = urlopen(f"http://{server.metrics_url}/metrics").read().decode()
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    metrics = Counter({s.name.removeprefix(METRIC_PREFIX): s.value for s in samples})
    processes = processes_of(server.pid)
    cpu, now = cpu_seconds(processes), time.monotonic()
    return cpu, metrics, sum(process.memory_full_info().pss for process in processes) / 2**20, now


@contextmanager
def driven(server: Running, tape: Path, options: Options, load: list[str]) -> Iterator[None]:
    with TemporaryDirectory() as folder:
        write_input(data := Path(folder, "input.json"), Tape(tape).excerpts(12, 60), options)
        command = [find_perf_analyzer(), "-m", MODEL, "-u", server.url, "-i", "grpc", "--streaming"]
        command += [f"--input-data={data}", "--measurement-interval=600000", *load]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield
                if process.poll() is not None:
                    raise RuntimeError("perf_analyzer has failed")
            finally:
                process.kill()


def measure(
    name: str, server: Running, tape: Path, streams: int, kind: str, seconds: float
) -> None:
    """`kind` is `files`, `live`, or `unpaced` for live streams as fast as they are answered."""
    load = [f"--concurrency-range={streams}"]
    if kind == "live":
        rate = min(streams, MOST_CHUNKS_A_SECOND)
        load = [f"--request-rate-range={rate}", f"--num-of-sequences={streams}"]
        load.append("--serial-sequences")
    idle_memory = sample(server)[2]
    with driven(server, tape, Options(stream=kind != "files"), load):
        deadline = time.monotonic() + 120
        while sample(server)[1]["chunks_received_total"] < _SETTLING_CHUNKS * streams:
            if time.monotonic() > deadline:
                raise RuntimeError("the server gets too few chunks")
            time.sleep(1)
        cpu, metrics, _, began = sample(server)
        time.sleep(seconds)
        later_cpu, later_metrics, memory, ended = sample(server)
    cpu, added = later_cpu - cpu, later_metrics - metrics
    audio, padding = added["audio_seconds_total"], added["encoder_padding_rows_total"]
    batches = added["encoder_batches_total"]
    row(
        name,
        f"{streams} {kind}",
        round(audio / (ended - began)),
        1000 * cpu.total() / audio,
        (memory - idle_memory) / streams,
        added["windows_total"] / batches if batches else "",
        f"{padding / (padding + added['encoder_rows_total']):.0%}" if batches else "",
        added["llm_tokens_total"] / audio,
        ", ".join(f"{part} {1000 * used / audio:.2f}" for part, used in cpu.most_common(7)),
    )


def main(
    tape: Path = DEFAULT_TAPE,
    beside: Path | None = None,
    live: list[int] = (10, 100, 1000),
    files: int = 16,
    seconds: float = 10,
    relay: bool = False,
    graph: bool = False,
) -> None:
    """`relay` is as for the wheel's Triton in `serve`. Each row has a server of its own."""
    loads = [(count, "live") for count in live if count] + [(files, "files")] * bool(files)
    if graph:
        loads = [(256, "live"), (256, "unpaced")]
    start = partial(this_checkout, tape, relay, backend="onnxruntime" if graph else "torch")
    headings = "audio s a second", "CPU ms a second", "MB a stream", "batch", "padding"
    row("revision", "load", *headings, "LLM tokens a second", "CPU ms by process")
    for streams, kind in loads:
        with start() as server:
            measure("this checkout", server, tape, streams, kind, seconds)
        if beside and streams <= 100:  # It cannot keep up with more.
            with TemporaryDirectory() as folder:
                unpack("5fc7d2e", Path(folder))
                with last_release(Path(folder), beside) as server:
                    measure("0.2.0", server, beside, streams, kind, seconds)


if __name__ == "__main__":
    typer.run(main)
