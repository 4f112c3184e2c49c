"""What the benchmarks share."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from delayed_fusion import Options, Transcript
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import read_audio
from delayed_fusion.evaluation.datasets import Utterance, read_dataset
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion.options import IN_FLIGHT
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.ctc.spec import ENCODER
from delayed_fusion_cli.bench import cached_encoders
from delayed_fusion_cli.evaluate import parse_system
from delayed_fusion_export import Recipe, cached_export

DOCS = Path(__file__).parents[1] / "docs"
GREEDY = parse_system("greedy")
PARAKEET, WAV2VEC2 = "nvidia/parakeet-ctc-0.6b", "facebook/wav2vec2-base-960h"


def dataset(speech: Path, name: str, every: int = 1) -> list[Utterance]:
    return read_dataset(speech / name / "manifest.jsonl")[::every]


def long_utterance(speech: Path, split: str) -> Utterance:
    (found,) = (u for u in dataset(speech, "long") if u.audio.name.startswith(split))
    return found


def long_file(speech: Path, split: str) -> tuple[Floats, str]:
    found = long_utterance(speech, split)
    return read_audio(found.audio), found.reference


def encode(asr: str, utterances: Iterable[Utterance]) -> tuple[Manifest, list[Floats]]:
    """The export's manifest, and each whole clip's log-probabilities."""
    repository = cached_export(Recipe(asr=asr))
    manifest, encoder = Manifest.read(repository), cached_encoders(repository)[ENCODER]
    labels = len(manifest.model.vocabulary)
    inputs = (manifest.model.acoustic.encoder_input(read_audio(u.audio)) for u in utterances)
    return manifest, [Frames.of(*encoder([features])).dense(labels) for features in inputs]


def wer(references: Sequence[str], texts: Sequence[str]) -> float:
    """With no normaliser but lower case."""
    return Errors.count(references, texts, "none").wer


def spoken_errors(references: Sequence[str], texts: Sequence[str]) -> Errors:
    return Errors.count(references, texts, "conversation")


def transcribe(
    engine: Any, audios: Iterable[Any], options: Options, in_flight: int = IN_FLIGHT
) -> tuple[list[Transcript], float]:
    """The transcripts, and the wall time that they took."""
    started = time.perf_counter()
    results = list(engine.transcribe_many(audios, options, in_flight))
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results, time.perf_counter() - started


def row(*cells: object) -> None:
    print(_line(cells), flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join([_line(headings), "|" + "---|" * len(headings), *map(_line, rows)])


def _line(cells: Iterable[object]) -> str:
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"
