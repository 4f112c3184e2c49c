"""What the stages need to know of a CTC model."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from delayed_fusion.acoustic.features import Features
from delayed_fusion.acoustic.level import bounded, evened
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.options import MAX_WINDOW_SECONDS, SAMPLE_RATE

MIN_WINDOW_SAMPLES = SAMPLE_RATE // 5


class EncoderInput(NamedTuple):
    """One window's features, and how many of their rows are not padding."""

    features: Floats
    length: int


class AcousticSpec(BaseModel):
    """A CTC model's labels, its frame rate, and the features that it takes.

    `pad_rows` rounds a window's features up, so that unequal windows can share a batch. It is 1
    for graphs whose output padding would change. `fingerprint` tells the checkpoint from others.
    Exports before format 4 lack `evens_level`, and keep the text that they have always given.
    """

    labels: list[str]
    blank: int
    frame_samples: int
    features: Features = Field(discriminator="kind")
    pad_rows: int = 1
    fingerprint: str = ""
    evens_level: bool = False

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.labels, self.blank)

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / SAMPLE_RATE

    @property
    def max_rows(self) -> int:
        """The rows of features of the longest window."""
        return self.rows(MAX_WINDOW_SECONDS * SAMPLE_RATE)

    @property
    def max_batch(self) -> int:
        """Windows in a batch. A graph without padding takes one, since int8 may scale by batch."""
        return 8 if self.pad_rows > 1 else 1

    def rows(self, samples: int) -> int:
        """The rows of features of a window, with their padding."""
        return len(self.padded_features(np.zeros(samples, np.float32)).features)

    def encoder_input(self, samples: Floats) -> EncoderInput:
        """[samples] at any level -> [rows, width] features"""
        return self.padded_features(evened(samples) if self.evens_level else bounded(samples))

    def padded_features(self, samples: Floats) -> EncoderInput:
        rows = self.features(np.pad(samples, (0, max(0, MIN_WINDOW_SAMPLES - len(samples)))))
        return EncoderInput(np.pad(rows, ((0, -len(rows) % self.pad_rows), (0, 0))), len(rows))
