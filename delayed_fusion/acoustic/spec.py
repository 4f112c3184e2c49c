"""What the stages need to know of a CTC model."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel, Field

from delayed_fusion.acoustic.features import QUIET_PEAK, LogMel, Waveform
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.options import MAX_CHUNK_SECONDS, MAX_UNSEARCHED_SECONDS, SAMPLE_RATE

MIN_WINDOW_SAMPLES = SAMPLE_RATE // 5
MAX_WINDOW_SECONDS = MAX_CHUNK_SECONDS + MAX_UNSEARCHED_SECONDS


class AcousticSpec(BaseModel):
    """`pad_rows` rounds a window's features up, so that unequal windows can share a batch.

    It is 1 for graphs whose output padding would change. `skips_empty` says that the graph
    does nothing for a length of 0, and so takes a single row.
    """

    labels: list[str]
    blank: int
    frame_samples: int
    features: LogMel | Waveform = Field(discriminator="kind")
    pad_rows: int = 1
    skips_empty: bool = True

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.labels, self.blank)

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / SAMPLE_RATE

    @property
    def max_rows(self) -> int:
        """Of the longest window that the frontend can make."""
        return self.rows(MAX_WINDOW_SECONDS * SAMPLE_RATE)

    @property
    def max_batch(self) -> int:
        """A graph that takes no padding is not batched either: int8 may scale by its batch."""
        return 8 if self.pad_rows > 1 else 1

    def rows(self, samples: int) -> int:
        """Of the features of a window, with their padding."""
        rows = max(samples, MIN_WINDOW_SAMPLES) // self.features.hop_samples
        return rows + -rows % self.pad_rows

    def encoder_input(self, samples: Floats) -> tuple[Floats, int]:
        """[samples] -> [rows, width] features, and how many rows are not padding."""
        if not len(samples):
            # Never no rows, because Triton does not pass tensors of size zero reliably.
            return np.zeros(
                (1 if self.skips_empty else self.rows(0), self.features.width), np.float32
            ), 0
        if 0 < (peak := np.abs(samples).max()) < QUIET_PEAK:
            samples = samples / peak * np.float32(QUIET_PEAK)
        rows = self.features(np.pad(samples, (0, max(0, MIN_WINDOW_SAMPLES - len(samples)))))
        return np.pad(rows, ((0, -len(rows) % self.pad_rows), (0, 0))), len(rows)
