"""The bundled speech, and small stand-ins for real models."""

import json
import os
import subprocess
import sys
import zlib
from itertools import groupby, pairwise
from pathlib import Path

import jiwer
import numpy as np
import pytest

from delayed_fusion.audio import read_audio
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.llm.request import Scores

ROOT = Path(__file__).parents[1]
_ROWS = [json.loads(line) for line in (ROOT / "samples/manifest.jsonl").read_text().splitlines()]
FILES = [ROOT / "samples" / row["audio_filepath"] for row in _ROWS]
TEXTS = [row["text"] for row in _ROWS]
CLIPS = [read_audio(file) for file in FILES]
SMALL_ASR = "facebook/wav2vec2-base-960h"
SMALL_ATTENTION = "openai/whisper-tiny"
COMMAND = [sys.executable, "-m", "delayed_fusion_cli"]


def errors(reference, text):
    counts = jiwer.process_words(reference, text)
    return counts.substitutions + counts.deletions + counts.insertions


def needs(found, name):
    """Skip a test for want of a program, but not under .ci/run, which installs them all."""
    return pytest.mark.skipif(not found and not os.environ.get("CI"), reason=f"needs {name}")


def silence(seconds):
    return np.zeros(int(seconds * 16000), np.float32)


def run(*arguments, **settings):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **settings)


def random_log_probs(seed, frames, labels, sharpness=2.0):
    logits = np.random.default_rng(seed).normal(size=(frames, labels)) * sharpness
    return (logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))).astype(np.float32)


def without_repeats(text):
    """As the LLM reads it."""
    return " ".join(word for word, _ in groupby(text.split()))


def with_language(options, llm=None):
    """The two arguments that every search takes."""
    return options, LanguageScore(options, llm)


class Bigrams:
    """A language model over characters, whose scores a test can work out for itself."""

    max_tokens = 100_000

    def __init__(self):
        self.requests = []
        self.tokenizer = self

    def __call__(self, text):
        return [0, *map(ord, text)]

    def count(self, words):
        return 1 if words in ("aids", "apples", "meeting", "about") else 2

    def after(self, prompt):
        return lambda text: self(" ".join(filter(None, [prompt, text])))

    @staticmethod
    def log_prob(tokens):
        return sum(-(zlib.crc32(repr(pair).encode()) % 400) / 100 for pair in pairwise(tokens))

    def score(self, requests):
        self.requests += requests
        return [
            Scores([self.log_prob([r.context[-1], *tokens]) for tokens in r.continuations])
            for r in requests
        ]

    def texts(self):
        """What each request asked about."""
        return [
            ["".join(map(chr, [*r.context, *tokens][1:])) for tokens in r.continuations]
            for r in self.requests
        ]
