"""Any other CTC model, traced as transformers has written it."""

from typing import Any

import torch
from torch import Tensor

from delayed_fusion.acoustic.extractors import Extractor
from delayed_fusion.acoustic.families.family import Family
from delayed_fusion.acoustic.features import Waveform

# 1.28 s, which is a whole number of frames at any usual rate.
_PROBE_SAMPLES = 20_480


class Generic(Family):
    """Padding may change its output, so it never gets any."""

    def __init__(self, model: Any, extractor: Extractor) -> None:
        super().__init__(frame_samples=0)
        features = extractor.features
        model.set_attn_implementation("eager")
        self.model, self._takes_samples = model, isinstance(features, Waveform)
        rows = _PROBE_SAMPLES // extractor.row_samples
        short, long = (self._frames(count, features.width) for count in (rows, 2 * rows))
        self.frame_samples, rest = divmod(rows * extractor.row_samples, long - short)
        if rest:
            raise ValueError("its frames do not last a whole number of samples")

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(features[..., 0] if self._takes_samples else features).logits
        return logits, torch.full_like(lengths, logits.shape[1])

    def _frames(self, rows: int, width: int) -> int:
        return int(self(torch.zeros(1, rows, width), torch.tensor([rows]))[1])
