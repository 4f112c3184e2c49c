"""Times this checkout beside another commit of it, in one run.

    python benchmarks/revisions.py MANIFEST COMMIT

Each runs its own server and client, and its own `Recognizer`. They take turns on blocks of clips.
"""

import json
import subprocess
import tarfile
from collections import defaultdict
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from common import PARAKEET, row, wer

from delayed_fusion.evaluation.datasets import read_dataset
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion_cli.triton.installation import models_python

ROOT = Path(__file__).resolve().parents[1]
BLOCK = 50
# It uses only names that every release has. A first call loads and warms each model.
WORKER = """
import json, sys, time
from delayed_fusion import Options, Recognizer
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, cached_export

repository = cached_export(Recipe(asr=sys.argv[1]))
with Server(repository) as server, Client(server.url) as client:
    engines = {"server": client, "in-process": Recognizer(repository)}
    for place, files, options, in_flight in map(json.loads, sys.stdin):
        started = time.perf_counter()
        results = list(engines[place].transcribe_many(files, Options(**options), in_flight))
        seconds, audio = time.perf_counter() - started, sum(r.stats.audio_seconds for r in results)
        print(json.dumps([[r.text for r in results], seconds, audio]), flush=True)
"""


def unpack(commit: str, folder: Path) -> None:
    """With every package at the top, because Triton's Python looks there but not on PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    for package in list(folder.glob("*/delayed_fusion_*")):
        (folder / package.name).symlink_to(package)
    if (audio := folder / "delayed_fusion/audio.py").exists():  # PyAV has dropped this argument.
        audio.write_text(audio.read_text().replace(', metadata_errors="ignore"', ""))
    (folder / "delayed_fusion_model_repository").symlink_to("model_repository")


def start_worker(checkout: Path, asr: str) -> subprocess.Popen:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([models_python(), "-c", WORKER, asr], cwd=checkout, **pipes)


def main(
    manifest: Path,
    commit: str,
    place: list[str] | None = None,
    every: int = 1,
    in_flight: int = 16,
    options: str = "{}",
    asr: str = PARAKEET,
) -> None:
    """`place` is `server` or `in-process`, and `options` are JSON."""
    utterances, places = read_dataset(manifest)[::every], place or ["server", "in-process"]
    files = [str(utterance.audio.resolve()) for utterance in utterances]
    texts, seconds, audio = defaultdict(list), defaultdict(float), defaultdict(float)
    with ExitStack() as stack:
        other = Path(stack.enter_context(TemporaryDirectory()))
        unpack(commit, other)

        def run(name: str, place: str, block: list[str]) -> list:
            job = json.dumps([place, block, json.loads(options), in_flight])
            print(job, file=workers[name].stdin, flush=True)
            return json.loads(workers[name].stdout.readline())

        workers = {}
        for name, checkout in {commit: other, "this checkout": ROOT}.items():
            workers[name] = stack.enter_context(start_worker(checkout, asr))
            for where in places:
                run(name, where, [str(ROOT / "samples/austen-0870.flac")])
        systems = [(name, where) for where in places for name in workers]
        for number, start in enumerate(range(0, len(files), BLOCK)):
            for system in systems[:: (-1) ** number]:
                heard, took, length = run(*system, files[start : start + BLOCK])
                texts[system] += heard
                seconds[system] += took
                audio[system] += length

    row(
        "revision",
        "where",
        "WER",
        "normalised",
        "deletions",
        "audio seconds a second",
        f"speed / {commit}",
    )
    for name, where in systems:
        references, heard = [utterance.reference for utterance in utterances], texts[name, where]
        counted = Errors.count(references, heard, "english")
        errors = f"{wer(references, heard):.2f}", f"{counted.wer:.2f}", counted.table[:, 2].sum()
        speed = audio[name, where] / seconds[name, where]
        row(name, where, *errors, speed, seconds[commit, where] / seconds[name, where])


if __name__ == "__main__":
    typer.run(main)
