"""What the real models made of some speech, so that a benchmark can do without them.

    python benchmarks/tape.py TAPE MANIFEST...   # benchmarks/tape.npz is of samples/manifest.jsonl

A tape has each frame's best labels, the LLM's mean score for each pair of tokens, and the loudness
of the speech. It is played as noise of that loudness. The signs of the first samples of each frame
say which frame it is, so a stand-in for the encoder can answer any window at any level.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import typer

from delayed_fusion import Options, Recognizer, script
from delayed_fusion.acoustic.frames import BEST_LABELS, IMPOSSIBLE
from delayed_fusion.arrays import Floats, Ints
from delayed_fusion.llm.scorer import Runtime, Scorer
from delayed_fusion.llm.step import Step
from delayed_fusion.llm.tokenizer import TOKENIZERS_FILE
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.repository.layout import LLM, MANIFEST
from delayed_fusion.repository.loading import load_llm
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.repository.migrations import migrate
from delayed_fusion.search.ctc.spec import ENCODER

DEFAULT_TAPE = Path(__file__).with_name("tape.npz")
_BLOCK, _SIGNS, _KEPT_LABELS, _COMMON_TOKENS = 320, 64, 8, 2000
_UNSEEN_PAIR_NATS = -8.0


class Tape:
    def __init__(self, path: Path) -> None:
        with np.load(path) as stored:
            self.manifest = Manifest.model_validate(migrate(json.loads(stored["manifest"].item())))
            self.tokenizer: str = stored["tokenizer"].item().decode()
            self._decibels, self._pairs = stored["decibels"], stored["pairs"]
            self._pair_scores = stored["pair_scores"].astype(np.float32)
            kept = np.stack([stored["log_probs"], stored["labels"]], axis=1, dtype=np.float32)
        self.frame_samples = self.manifest.model.acoustic.frame_samples
        self.best = np.pad(kept, ((0, 0), (0, 0), (0, BEST_LABELS - _KEPT_LABELS)), "edge")
        self.best[:, 0, _KEPT_LABELS:] = IMPOSSIBLE
        self._signs = np.random.default_rng(0).random((len(kept), _SIGNS)) < 0.5
        self._by_signs = {row.tobytes(): frame for frame, row in enumerate(self._signs)}

    @cached_property
    def audio(self) -> Floats:
        noise = np.random.default_rng(1).standard_normal((len(self._decibels), _BLOCK), np.float32)
        noise *= 10 ** (self._decibels[:, None] / np.float32(20))
        heads = noise.reshape(-1, self.frame_samples)[:, :_SIGNS]
        heads[:] = np.where(self._signs, 1, -1) * (np.abs(heads) + 1e-9)
        return noise.ravel()

    def excerpts(self, count: int, seconds: float, seed: int = 0) -> list[Floats]:
        """Each from its own place, and of `seconds` give or take a half. A short tape repeats."""
        draw, frames, size = np.random.default_rng(seed), len(self.best), self.frame_samples
        looped = np.tile(self.audio, 2 + int(1.5 * seconds * SAMPLE_RATE) // len(self.audio))
        lengths = draw.uniform(0.5, 1.5, count) * seconds * SAMPLE_RATE
        return [looped[draw.integers(frames) * size :][: int(length)] for length in lengths]

    def save_tables(self, path: Path) -> None:
        """For a release that cannot import this module."""
        texts = {"manifest": self.manifest.model_dump_json(), "tokenizer": self.tokenizer}
        scores = {"pairs": self._pairs, "pair_scores": self._pair_scores}
        np.savez(path, best=self.best, signs=self._signs, **scores, **texts)

    def first_frame(self, samples: Floats) -> int:
        """Of a window. One that is not from the tape, as when a server times itself, gets 0."""
        return self._by_signs.get((samples[:_SIGNS] > 0).tobytes(), 0)

    def frames(self, first: int, count: int) -> Floats:
        return self.best.take(np.arange(first, first + count), axis=0, mode="wrap")

    def encode(self, windows: Sequence[Floats]) -> list[Floats]:
        return [self.frames(self.first_frame(w), len(w) // self.frame_samples) for w in windows]

    def scores(self, pairs: Ints) -> Floats:
        places = np.searchsorted(self._pairs, pairs) % len(self._pairs)
        return np.where(self._pairs[places] == pairs, self._pair_scores[places], _UNSEEN_PAIR_NATS)


class PairReader:
    """Follows a runtime's steps, and tells each edge's two tokens as one number."""

    def __init__(self, slots: int) -> None:
        self._tokens = np.zeros(slots, np.int64)

    def __call__(self, step: Step) -> Ints:
        self._tokens[step.new[0]] = step.new[4]
        parents = np.concatenate([step.past[0], step.new[0]])[step.edges[0]]
        return self._tokens[parents] << 32 | step.edges[1]


class _Listener:
    """A runtime that keeps what the real one answers."""

    def __init__(self, runtime: Runtime) -> None:
        self.spec, self.slots, self.pass_tokens = runtime.spec, runtime.slots, runtime.pass_tokens
        self.heard: defaultdict[int, list[float]] = defaultdict(list)
        self._runtime, self._pairs = runtime, PairReader(runtime.slots)

    def __call__(self, step: Step) -> Floats:
        log_probs = self._runtime(step)
        for pair, log_prob in zip(self._pairs(step).tolist(), log_probs.tolist(), strict=True):
            self.heard[pair].append(log_prob)
        return log_probs


def record(tape: Path, manifests: list[Path], asr: str = "", minutes: float = 10) -> None:
    """Record up to so many `minutes` of each dataset, as one recording."""
    from delayed_fusion.audio import read_audio
    from delayed_fusion.evaluation.datasets import read_dataset
    from delayed_fusion_cli.bench import cached_encoders
    from delayed_fusion_export import Recipe, cached_export

    repository = cached_export(Recipe(asr=asr) if asr else Recipe())
    manifest, encoders = Manifest.read(repository), cached_encoders(repository)
    sets = (np.concatenate([read_audio(u.audio) for u in read_dataset(m)]) for m in manifests)
    speech = np.concatenate([samples[: int(60 * minutes * SAMPLE_RATE)] for samples in sets])
    spec = manifest.model.acoustic
    speech = speech[: len(speech) - len(speech) % spec.frame_samples]

    best = np.full((len(speech) // spec.frame_samples, 2, _KEPT_LABELS), IMPOSSIBLE, np.float32)
    best[:, 0, 0], best[:, 1] = 0, spec.blank
    windower, size = manifest.model.windower(Options()), 10 * SAMPLE_RATE
    for start in range(0, len(speech), size):
        for window in windower.push(speech[start:][:size], start + size >= len(speech)).windows:
            (output,) = encoders[ENCODER]([spec.encoder_input(window.samples)])
            frames = best[window.start // spec.frame_samples :][: len(output)]
            frames[:] = output[: len(frames), :, :_KEPT_LABELS]

    llm = load_llm(repository, manifest)
    listener = _Listener(llm.score.runtime)
    found = Recognizer(repository, encoders=encoders, score=Scorer(listener)).transcribe(speech)
    pairs = sorted(listener.heard)
    used = {token for pair in pairs for token in divmod(pair, 2**32)}
    used |= {*llm.tokenizer(found.text), *llm.tokenizer(script.fold(found.text))}
    np.savez_compressed(
        tape,
        manifest=(repository / MANIFEST).read_bytes(),
        tokenizer=_pruned(repository / LLM / TOKENIZERS_FILE, used).encode(),
        decibels=np.round(20 * np.log10(speech.reshape(-1, _BLOCK).std(axis=1) + 1e-6)).astype(
            "i1"
        ),
        log_probs=best[:, 0].astype(np.float16),
        labels=best[:, 1].astype(np.uint16),
        pairs=np.array(pairs),
        pair_scores=np.array([np.mean(listener.heard[pair]) for pair in pairs], np.float16),
    )
    print(found.stats)


def _pruned(file: Path, used: set[int]) -> str:
    """A BPE tokenizer with only the merges that lead to `used` or to common tokens."""
    tokenizer = json.loads(file.read_bytes())
    model = tokenizer["model"]
    kept = {text for text, id_ in model["vocab"].items() if id_ in used or id_ < _COMMON_TOKENS}
    for merge in reversed(model["merges"]):
        if "".join(merge) in kept:
            kept.update(merge)
    model["merges"] = [merge for merge in model["merges"] if "".join(merge) in kept]
    model["vocab"] = {text: id_ for text, id_ in model["vocab"].items() if text in kept}
    return json.dumps(tokenizer)


if __name__ == "__main__":
    typer.run(record)
