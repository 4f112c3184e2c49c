"""What the stages need to know of an attention model."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from delayed_fusion.acoustic.features import QUIET_PEAK, WhisperMel
from delayed_fusion.arrays import Floats


class AttentionSpec(BaseModel):
    """Its encoder takes `rows` of features a segment. Its decoder starts from `prompt`."""

    features: WhisperMel
    rows: int
    width: int
    layers: int
    prompt: list[int]
    max_labels: int

    def encoder_input(
        self, samples: Floats, segments: Sequence[tuple[int, int]]
    ) -> tuple[Floats, int]:
        """[samples] -> [segments, rows, bands] features, and the number of segments."""
        if not segments:  # Triton does not pass tensors of size zero reliably.
            return np.zeros((1, 1, self.features.width), np.float32), 0
        pieces = [_leveled(samples[start:end]) for start, end in segments]
        return np.stack([self.features(piece, self.rows) for piece in pieces]), len(pieces)


def _leveled(samples: Floats) -> Floats:
    """These features are not normalised, so a level that no recording has is brought in range."""
    peak = np.abs(samples).max(initial=1e-20)
    leveled: Floats = samples * np.float32(np.clip(peak, QUIET_PEAK, 1) / peak)
    return leveled
