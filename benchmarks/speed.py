"""Times us beside the peers on the same audio, for docs/performance.md.

    python benchmarks/speed.py MANIFEST --text IN_DOMAIN_TEXT [--system NAME]...

The systems take turns on blocks of clips, so that a machine's slow spells fall on all alike.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import peers
import typer
from common import GREEDY, row, transcribe

from delayed_fusion import Options, Recognizer
from delayed_fusion.audio import read_audio
from delayed_fusion.evaluation.datasets import read_dataset
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_export.recipe import DEFAULT_ASR

BLOCK = 40


def main(
    manifest: Path,
    system: list[str] | None = None,
    asr: str = DEFAULT_ASR,
    attention: str | None = None,
    every: int = 1,
    text: Path = Path("in-domain.txt"),
) -> None:
    """Ours are named `server` or `local`, then a schedule or `greedy`, then streams in flight."""
    names = system or [
        "server-greedy",
        "server-adaptive",
        "server-rescore",
        "local-adaptive",
        *("onnxruntime-int8", "openvino", "openvino-int8", "transformers-fp32"),
    ]
    utterances = read_dataset(manifest)[::every]
    clips = [read_audio(u.audio) for u in utterances]
    repository = cached_export(Recipe(asr=asr, attention=attention))
    texts, seconds, llm_seconds = defaultdict(list), defaultdict(float), defaultdict(float)

    with ExitStack() as stack:

        @cache
        def engine(place: str) -> Client | Recognizer:
            if place == "local":
                return Recognizer(repository)
            return stack.enter_context(Client(stack.enter_context(Server(repository)).url))

        def ours(name: str, block: list) -> list[str]:
            place, fusion, *streams = name.split("-")
            options = GREEDY if fusion == "greedy" else Options(fusion=fusion)
            results, _ = transcribe(engine(place), block, options, *map(int, streams))
            llm_seconds[name] += sum(result.stats.llm_seconds for result in results)
            return [result.text for result in results]

        systems: dict[str, Callable] = {
            name: partial(map, peers.PEERS[name](asr, text))
            if name in peers.PEERS
            else partial(ours, name)
            for name in names
        }
        for run in systems.values():
            list(run([read_audio(Path(__file__).parents[1] / "samples/austen-0870.flac")]))
        llm_seconds.clear()
        for start in range(0, len(clips), BLOCK):
            for name, run in systems.items():
                started = time.perf_counter()
                texts[name] += run(clips[start : start + BLOCK])
                seconds[name] += time.perf_counter() - started

    audio, references = sum(map(len, clips)) / 16000, [u.reference for u in utterances]
    row("system", "WER", "RTF", "time / first", "LLM RTF", "clips unlike the last")
    previous = texts[names[0]]
    for name in names:
        errors = Errors.count(references, texts[name], "english").wer
        unlike = sum(a != b for a, b in zip(previous, texts[name], strict=True))
        row(
            name,
            errors,
            seconds[name] / audio,
            seconds[name] / seconds[names[0]],
            llm_seconds[name] / audio,
            unlike,
        )
        previous = texts[name]


if __name__ == "__main__":
    typer.run(main)
