"""Times the search alone, with no LM, beside other CTC decoders on the same log-probabilities.

python benchmarks/search.py MANIFEST
"""

import time
from functools import partial
from pathlib import Path

import peers
import typer
from common import PARAKEET, WAV2VEC2, encode, row, wer

from delayed_fusion import Options, Vocabulary
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.arrays import Floats
from delayed_fusion.evaluation.datasets import read_dataset
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.search.ctc.search import BeamSearch


def ours(vocabulary: Vocabulary, options: Options, log_probs: Floats) -> str:
    """Word times and confidences are made too."""
    search = BeamSearch(vocabulary, options, LanguageScore(options))
    drive_one(search.advance(Frames.of(log_probs), 0))
    drive_one(search.finish())
    return " ".join(word.word for word in search.take_final().words)


def main(manifest: Path) -> None:
    """All have our default beam and margin. Each is timed by the best of three turns."""
    utterances = read_dataset(manifest)
    row("model", "decoder", "WER", "times real time")
    for asr in (PARAKEET, WAV2VEC2):
        described, clips = encode(asr, utterances)
        vocabulary, options = described.model.vocabulary, described.tuned
        settings = options.beam, options.margin, 0.0, 0.0
        decoders = {
            "ours": partial(ours, vocabulary, Options(fusion="none").over(options)),
            "pyctcdecode": peers.pyctcdecode(vocabulary, asr, None, *settings),
            "flashlight": peers.flashlight(vocabulary, asr, None, *settings),
        }
        texts, seconds = {}, {name: [] for name in decoders}
        for name, decode in [*decoders.items()] * 3:
            started = time.perf_counter()
            texts[name] = list(map(decode, clips))
            seconds[name].append(time.perf_counter() - started)
        audio = sum(map(len, clips)) * described.model.acoustic.frame_seconds
        for name in decoders:
            errors = wer([u.reference for u in utterances], texts[name])
            row(asr, name, errors, round(audio / min(seconds[name])))


if __name__ == "__main__":
    typer.run(main)
