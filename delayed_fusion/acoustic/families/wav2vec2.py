"""wav2vec2 and HuBERT. Padding changes their output, so they never get any."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from delayed_fusion.acoustic.extractors import Extractor
from delayed_fusion.acoustic.families.family import Family, conv_as_linear


class Wav2Vec2(Family):
    def __init__(self, model: Any, extractor: Extractor) -> None:
        super().__init__(math.prod(model.config.conv_stride))
        # The traced SDPA spends its time guarding against NaN.
        model.set_attn_implementation("eager")
        base = model.base_model
        # The first convolution reads raw samples, which 8 bits would blur.
        self.first, *rest = base.feature_extractor.conv_layers
        self.convolutions = nn.Sequential(*map(_Convolution, rest))
        self.projection = base.feature_projection
        self.encoder = base.encoder
        self.head = model.lm_head

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = self.projection(self.convolutions(self.first(features.mT).mT))
        x = x[0] if isinstance(x, tuple) else x
        logits = self.head(self.encoder(x).last_hidden_state)
        return logits, torch.full_like(lengths, logits.shape[1])


class _Convolution(nn.Module):
    """A strided convolution as one matrix product, which can be quantized."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        (self.taps,), (self.stride,) = layer.conv.kernel_size, layer.conv.stride
        norm = getattr(layer, "layer_norm", nn.Identity())
        self.layers = nn.Sequential(conv_as_linear(layer.conv), norm, layer.activation)

    def forward(self, x: Tensor) -> Tensor:
        count = (x.shape[1] - self.taps) // self.stride + 1
        starts = torch.arange(count, device=x.device) * self.stride
        rows = (starts[:, None] + torch.arange(self.taps, device=x.device)).flatten()
        patches = x.index_select(1, rows).view(x.shape[0], -1, self.taps * x.shape[2])
        output: Tensor = self.layers(patches)
        return output
