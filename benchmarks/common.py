"""What the benchmarks share."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from delayed_fusion import Options, Transcript
from delayed_fusion.evaluation.datasets import Utterance, read_dataset
from delayed_fusion.evaluation.scoring import Errors

GREEDY = Options(fusion="none", beam=1)
WAV2VEC2 = "facebook/wav2vec2-base-960h"


def dataset(speech: Path, name: str, every: int = 1) -> list[Utterance]:
    return read_dataset(speech / name / "manifest.jsonl")[::every]


def wer(references: Sequence[str], texts: Sequence[str]) -> float:
    """With no normaliser but lower case."""
    return Errors.count(references, texts, "none").wer


def transcribe(
    engine: Any, audios: Iterable[Any], options: Options, in_flight: int = 8
) -> tuple[list[Transcript], float]:
    """The transcripts, and the wall time that they took."""
    started = time.perf_counter()
    results = list(engine.transcribe_many(audios, options, in_flight))
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results, time.perf_counter() - started


def row(*cells: object) -> None:
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
