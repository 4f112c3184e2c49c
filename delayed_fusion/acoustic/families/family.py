"""What a `Network` needs from a family of CTC models."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights


class Family(nn.Module):
    """A transformers CTC model, rearranged so that its heavy work is in linear layers.

    A subclass is made from the stock model and its `Extractor`.
    """

    masks_padding = False
    """Whether padding never changes its output. It then needs an extractor with `spectra`."""
    scales_by_window = False
    """Whether int8 can do with one scale for all of a window's activations."""
    traced_seconds = 2
    """Long enough that no size in the graph is 1 by chance."""

    def __init__(self, frame_samples: int) -> None:
        super().__init__()
        self.frame_samples = frame_samples

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, rows, width], [batch] -> logits [batch, frames, labels], [batch]"""
        raise NotImplementedError


class DepthwiseConvolution(nn.Module):
    """Over [batch, frames, channels], with the batch norm that follows it folded in."""

    def __init__(self, conv: Any, norm: Any) -> None:
        super().__init__()
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        kernel, bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        # As a 2-D convolution, it gets ONNX Runtime's vectorised depthwise kernel.
        self.kernel, self.bias = nn.Buffer(kernel.data[:, :, None]), nn.Buffer(bias.data)
        self.stride: int = conv.stride[0]

    def forward(self, x: Tensor) -> Tensor:
        stride, padding = (1, self.stride), (0, self.kernel.shape[3] // 2)
        x = x.transpose(1, 2)[:, :, None]
        x = torch.conv2d(x, self.kernel, self.bias, stride, padding, groups=len(self.kernel))
        return x[:, :, 0].transpose(1, 2)


def halved(feed_forward: Any) -> nn.Module:
    """A Conformer's feed-forward module, with the factor of its half step folded in."""
    last = feed_forward.linear2
    half = linear(last.weight / 2, None if last.bias is None else last.bias / 2)
    return nn.Sequential(feed_forward.linear1, feed_forward.activation, half)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """[batch, heads, frames, size], with the scale already in `query`."""
    if query.is_cuda:
        return nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
    # Traced, that function spends its time guarding against NaN.
    return (query @ key.mT + bias).softmax(dim=-1) @ value


def linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


def conv_as_linear(conv: Any) -> nn.Linear:
    """A 1-D convolution over channels-last input whose kernel taps lie side by side."""
    return linear(conv.weight.transpose(1, 2).flatten(1), conv.bias)
