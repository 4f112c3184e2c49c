"""The default server's memory after work, and the time of one clip from the command line.

python benchmarks/footprint.py MANIFEST
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import psutil
import typer
from common import row, transcribe

from delayed_fusion import Options
from delayed_fusion.evaluation.datasets import read_dataset
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import cached_export

CLIP = Path(__file__).parents[1] / "samples/austen-0890.flac"  # 5.3 s


def command_seconds(*flags: str) -> float:
    """The median of five."""
    command, times = [sys.executable, "-m", "delayed_fusion_cli", "transcribe", CLIP, *flags], []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return median(times)


def main(manifest: Path) -> None:
    """Enough speech to fill the LLM's cache is about half an hour."""
    row("in-process, s", command_seconds())
    with Server(cached_export()) as server, Client(server.url) as client:
        row("on a server, s", command_seconds("--url", server.url))
        transcribe(client, [utterance.audio for utterance in read_dataset(manifest)], Options())
        processes = [
            psutil.Process(),
            psutil.Process(server.process.pid),
            *server.children.values(),
        ]
        row("resident, MB", sum(process.memory_full_info().pss for process in processes) // 2**20)


if __name__ == "__main__":
    typer.run(main)
