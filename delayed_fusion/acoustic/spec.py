"""What the stages need to know of a CTC model."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel, Field

from delayed_fusion.acoustic.context import Context
from delayed_fusion.acoustic.features import Features
from delayed_fusion.acoustic.level import bounded, evened
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE

MIN_WINDOW_SAMPLES = SAMPLE_RATE // 5


class AcousticSpec(BaseModel):
    """A CTC model's labels, its frame rate, and the features that it takes.

    Windows are padded to a multiple of `pad_rows`, so that unequal ones can share a batch. It is 1
    for graphs whose output padding would change. The graph gives each frame's `best_labels`, or
    with 0 all of them. `fingerprint` tells the checkpoint from others. Exports before format 4
    lack `evens_level`, and keep the text that they have always given.
    """

    labels: list[str]
    blank: int
    frame_samples: int
    features: Features = Field(discriminator="kind")
    pad_rows: int = 1
    best_labels: int = 0
    torch_dtype: str = ""  # Of the network, if the torch backend runs it.
    fingerprint: str = ""
    evens_level: bool = False
    context: Context = Context()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.labels, self.blank)

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / SAMPLE_RATE

    def rows(self, samples: int) -> int:
        """At most how many rows of features a window has."""
        return max(samples, MIN_WINDOW_SAMPLES) // self.features.row_samples

    def encoder_input(self, samples: Floats) -> Floats:
        """[samples] at any level -> [rows, width] features"""
        return self.features_of(evened(samples) if self.evens_level else bounded(samples))

    def features_of(self, samples: Floats) -> Floats:
        if (missing := MIN_WINDOW_SAMPLES - len(samples)) > 0:
            samples = np.pad(samples, (0, missing))
        return self.features(samples)
