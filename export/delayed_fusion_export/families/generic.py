"""Any other CTC model, traced as transformers has written it."""

from typing import Any

import torch
from torch import Tensor

from delayed_fusion.acoustic.features import Features, Waveform
from delayed_fusion_export.families.family import Family
from delayed_fusion_export.quantize import TokenInt8Linear

# 1.28 s, which is a whole number of frames at any usual rate.
_PROBE_SAMPLES = 20_480


class Generic(Family):
    """Padding may change its output, so it never gets any."""

    int8_linear = TokenInt8Linear

    def __init__(self, model: Any, features: Features) -> None:
        super().__init__(frame_samples=0)
        model.set_attn_implementation("eager")
        self.model, self._takes_samples = model, isinstance(features, Waveform)
        rows = _PROBE_SAMPLES // features.row_samples
        short, long = (self._frames(count, features.width) for count in (rows, 2 * rows))
        self.frame_samples, rest = divmod(rows * features.row_samples, long - short)
        if rest:
            raise ValueError("its frames do not last a whole number of samples")

    def logits(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(features[..., 0] if self._takes_samples else features).logits
        return logits, torch.full_like(lengths, logits.shape[1])

    def _frames(self, rows: int, width: int) -> int:
        return int(self.logits(torch.zeros(1, rows, width), torch.tensor([rows]))[1])
