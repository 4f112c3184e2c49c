"""A CTC checkpoint as one torch module, which the torch backend runs and the export traces."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import MODEL_FOR_CTC_MAPPING, AutoConfig

from delayed_fusion.acoustic.extractors import Extractor
from delayed_fusion.acoustic.families import family_of
from delayed_fusion.acoustic.frames import BEST_LABELS
from delayed_fusion.hub import pretrained

# A vocabulary that is no larger leaves the device whole.
_SMALL_VOCABULARY = 4 * BEST_LABELS


class Network(nn.Module):
    """Takes over `model`. Only `family` may be put in lower precision, and only in `set_dtype`."""

    def __init__(self, model: Any, extractor: Extractor) -> None:
        super().__init__()
        self.spectra = extractor.spectra
        self.family = family_of(model.config)(model, extractor)
        self.best_labels = BEST_LABELS if model.config.vocab_size > _SMALL_VOCABULARY else 0
        self._dtype = torch.float32
        self.eval().requires_grad_(False)

    def set_dtype(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self.family.to(dtype)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, rows, width], [batch, 1] -> a batch of what `Frames.of` takes, [batch, 1]"""
        lengths = lengths[:, 0].long()
        if self.spectra is not None:
            features, lengths = self.spectra(features[..., 0], lengths)
        logits, frames = self.family(features.to(self._dtype), lengths)
        output = logits.log_softmax(dim=-1, dtype=torch.float32)
        if self.best_labels:
            labels = logits.topk(self.best_labels, dim=-1).indices
            output = torch.stack([output.gather(2, labels), labels.float()], dim=2)
        return output, frames[:, None].to(torch.int32)


def ctc_config(source: str | Path) -> Any:
    """Refuses what cannot work, from the config alone."""
    config = pretrained(AutoConfig, source)
    if type(config) not in MODEL_FOR_CTC_MAPPING:
        raise ValueError(f"its type is {config.model_type!r}, which is not a CTC model")
    if not any(name.endswith("ForCTC") for name in config.architectures or ["ForCTC"]):
        raise ValueError(f"it is a {config.architectures[0]}, which has no CTC head")
    return config
