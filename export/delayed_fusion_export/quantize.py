"""Int8 and half-precision replacements for linear layers. They exist to be traced into ONNX."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from statistics import median

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


class _Int8Weights(nn.Module):
    """A [outputs, inputs] matrix, with one scale for each output."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        scale = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        self.weight = nn.Buffer((weight.T / scale).round().to(torch.int8).contiguous())
        self.scale = nn.Buffer(scale)
        self.bias = None if bias is None else nn.Buffer(bias.detach())

    def _multiply(self, operator: str, inputs: Sequence[Tensor | None], like: Tensor) -> Tensor:
        shape = (*like.shape[:-1], self.weight.shape[1])
        name = f"com.microsoft::{operator}"
        return torch.onnx.ops.symbolic(name, inputs, dtype=torch.float32, shape=shape, version=1)


class WindowInt8Linear(_Int8Weights):
    """One scale for all of the input. The fastest, but only a batch of one is reproducible."""

    def forward(self, x: Tensor) -> Tensor:
        return self._multiply(
            "DynamicQuantizeMatMul", [x, self.weight, self.scale, None, self.bias], x
        )


class TokenInt8Linear(_Int8Weights):
    """One scale for each token, so that one stream's values never set another's precision.

    A few of an LLM's channels are far larger than the rest, and would take the whole range.
    Rotating blocks of channels by a Hadamard matrix spreads them out, and the same rotation of
    the weights cancels it.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        block = min(64, weight.shape[1] & -weight.shape[1])
        rotation = torch.from_numpy(hadamard(block)).float() / block**0.5
        super().__init__((weight.reshape(-1, block) @ rotation).reshape(weight.shape), bias)
        self.rotation = nn.Buffer(rotation)
        self.step = nn.Buffer(torch.tensor(1 / 127))
        self.zero = nn.Buffer(torch.tensor(128, dtype=torch.uint8))

    def forward(self, x: Tensor) -> Tensor:
        x = (x.reshape(-1, len(self.rotation)) @ self.rotation).reshape(x.shape)
        peak = x.abs().amax(dim=-1, keepdim=True) + 1e-12
        quantized = torch.onnx.ops.symbolic(
            "QuantizeLinear", [x / peak, self.step, self.zero], dtype=torch.uint8, shape=x.shape
        )
        inputs = [quantized, self.weight, self.step, self.scale, self.zero]
        product = self._multiply("MatMulIntegerToFloat", inputs, x) * peak
        return product if self.bias is None else product + self.bias


class HalfLinear(nn.Module):
    """The product is in fp16. Norms, softmax and the residual stream stay in fp32 around it."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight = nn.Buffer(weight.T.half().contiguous())
        self.bias = None if bias is None else nn.Buffer(bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        product = (x.half() @ self.weight).float()
        return product if self.bias is None else product + self.bias


def quantize(module: nn.Module, layer: type[nn.Module], keep: Collection[nn.Module] = ()) -> None:
    """Replace every linear layer under `module`, but for those in `keep`."""
    for name, child in module.named_children():
        if not isinstance(child, nn.Linear | Conv1D):
            quantize(child, layer, keep)
        elif child not in keep:
            weight = child.weight if isinstance(child, nn.Linear) else child.weight.T
            setattr(module, name, layer(weight, child.bias))


def layers_with_outliers(module: nn.Module, run: Callable[[], object]) -> set[nn.Module]:
    """The linear layers whose input, during `run`, peaks ten times higher than is usual.

    A few layers of an LLM carry activations a thousand times the rest, and multiply any
    rounding of their weights by as much.
    """
    peaks = {layer: inward for layer, (inward, _) in _peaks(module, run).items()}
    limit = 10 * median(peaks.values())
    return {layer for layer, peak in peaks.items() if peak > limit}


def layers_that_may_overflow(module: nn.Module, run: Callable[[], object]) -> set[nn.Module]:
    """The linear layers whose input or output, during `run`, comes near the limit of fp16."""
    limit = torch.finfo(torch.float16).max / 32
    return {layer for layer, peaks in _peaks(module, run).items() if max(peaks) > limit}


def layers_never_called(module: nn.Module, run: Callable[[], object]) -> set[nn.Module]:
    """The linear layers that `run` does not call. The model may read their weights itself."""
    called = _peaks(module, run)
    return {m for m in module.modules() if isinstance(m, nn.Linear) and m not in called}


def _peaks(module: nn.Module, run: Callable[[], object]) -> dict[nn.Module, tuple[float, float]]:
    """The largest magnitudes in each linear layer's input and output."""
    peaks: dict[nn.Module, tuple[float, float]] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        inward, outward = peaks.get(layer, (0.0, 0.0))
        peaks[layer] = (
            max(inward, inputs[0].abs().max().item()),
            max(outward, output.abs().max().item()),
        )

    with ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, nn.Linear | Conv1D):
                hooks.enter_context(layer.register_forward_hook(record))
        run()
    return peaks
