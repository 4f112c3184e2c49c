"""What the export needs from a family of CTC models."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights


class Family(nn.Module):
    """A transformers CTC model, rearranged so that its heavy work is in linear layers.

    A subclass is made from the stock model and its `Features`.
    """

    int8_linear: type[nn.Module]
    pad_rows = 1
    """Above 1 if the graph masks padding, which then never changes its output."""
    traced_seconds = 2
    """Long enough that no size in the graph is 1 by chance."""

    def __init__(self, frame_samples: int) -> None:
        super().__init__()
        self.frame_samples = frame_samples

    def logits(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, rows, width], [batch] -> [batch, frames, labels], [batch]"""
        raise NotImplementedError

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits, frames = self.logits(features, lengths[:, 0].long())
        return logits.float().log_softmax(dim=-1), frames[:, None].to(torch.int32)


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


def valid_mask(x: Tensor, lengths: Tensor, axis: int = 1) -> Tensor:
    """[batch, frames]: 1 for a frame of `x`, and 0 for padding."""
    return (torch.arange(x.shape[axis]) < lengths[:, None]).to(x.dtype)


def linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


def conv_as_linear(conv: Any) -> nn.Linear:
    """A 1-D convolution over channels-last input whose kernel taps lie side by side."""
    return linear(conv.weight.transpose(1, 2).flatten(1), conv.bias)
