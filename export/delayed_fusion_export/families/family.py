"""What the export needs from a family of CTC models."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from delayed_fusion.acoustic.features import LogMel, Waveform


class Family(nn.Module):
    """A transformers CTC model, rearranged so that its heavy work is in linear layers."""

    features: LogMel | Waveform
    frame_samples: int
    int8_linear: type[nn.Module]
    pad_rows = 1
    """Above 1 if the graph masks padding, which then never changes its output."""

    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__()

    def logits(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, rows, width], [batch] -> [batch, frames, labels], [batch]"""
        raise NotImplementedError

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits, frames = self.logits(features, lengths[:, 0].long())
        return logits.float().log_softmax(dim=-1), frames[:, None].to(torch.int32)


def triangles(bank: Any) -> list[tuple[int, list[float]]]:
    """[filters, bins] -> each filter's first bin and its weights."""
    return [(int(np.argmax(row > 0)), np.trim_zeros(row).tolist()) for row in np.asarray(bank)]


def linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


def conv_as_linear(conv: Any) -> nn.Linear:
    """A 1-D convolution over channels-last input whose kernel taps lie side by side."""
    return linear(conv.weight.transpose(1, 2).flatten(1), conv.bias)
