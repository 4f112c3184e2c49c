"""What the stages need to know of a CTC model."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel, Field

from delayed_fusion.acoustic.features import LogMel, Waveform
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.options import MAX_CHUNK_SECONDS, SAMPLE_RATE

MIN_WINDOW_SAMPLES = SAMPLE_RATE // 5
MAX_WINDOW_SECONDS = MAX_CHUNK_SECONDS + 40


class AcousticSpec(BaseModel):
    """`pad_rows` rounds a window's features up, so that unequal windows can share a batch.

    It is 1 for graphs whose output padding would change.
    """

    labels: list[str]
    blank: int
    frame_samples: int
    features: LogMel | Waveform = Field(discriminator="kind")
    pad_rows: int = 1

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.labels, self.blank)

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / SAMPLE_RATE

    def encoder_input(self, samples: Floats) -> tuple[Floats, int]:
        """[samples] -> [rows, width] features, and how many rows are not padding."""
        if not len(samples):
            # One row, because Triton does not pass tensors of size zero reliably.
            return np.zeros((1, self.features.width), np.float32), 0
        rows = self.features(np.pad(samples, (0, max(0, MIN_WINDOW_SAMPLES - len(samples)))))
        return np.pad(rows, ((0, -len(rows) % self.pad_rows), (0, 0))), len(rows)
