"""The torch backend: runs a `Network` under CUDA graphs on a GPU, and eagerly elsewhere."""

import math
import queue
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import AutoModelForCTC

from delayed_fusion.acoustic.batcher import BATCHES_AT_ONCE
from delayed_fusion.acoustic.batching import Batching, stack, unstack
from delayed_fusion.acoustic.encoder import Encoder, GraphEncoder
from delayed_fusion.acoustic.extractors import load_extractor
from delayed_fusion.acoustic.network import Network
from delayed_fusion.arrays import Floats, Int32s
from delayed_fusion.cuda_graphs import CudaGraphs, await_device
from delayed_fusion.errors import ModelError, first_line
from delayed_fusion.hub import load_weights, loading
from delayed_fusion.sizes import round_up, sizes_up_to

_BATCH_SIZES_A_DOUBLING = 2


def load_network(folder: Path, dtype: str) -> Network:
    with loading("CTC model", folder):
        model = load_weights(AutoModelForCTC, folder, torch.float32)
        network = Network(model, load_extractor(str(folder)))
    network.set_dtype(getattr(torch, dtype))
    return network


def torch_encoder(network: Network, batching: Batching, device: str) -> Encoder:
    """A network that takes no padding meets endless shapes, so it gets no CUDA graphs."""
    place = torch.device(device)
    if place.type == "cuda" and place.index >= (count := torch.cuda.device_count()):
        raise ModelError(f"the encoder is set to run on {device}, but torch sees {count} GPUs")
    network.to(place)
    if place.type == "cuda" and batching.pad_rows > 1:
        return CudaEncoder(network, batching, place)
    return GraphEncoder(partial(_run_eagerly, network, place), batching)


@torch.inference_mode()
def _run_eagerly(network: Network, device: torch.device, *inputs: Floats | Int32s) -> list[Floats]:
    try:
        outputs = network(*(torch.from_numpy(array).to(device) for array in inputs))
        return [output.cpu().numpy() for output in outputs]
    except RuntimeError as error:
        raise ModelError(f"the encoder failed: {first_line(error)}") from error


class _Tensors(NamedTuple):
    """A batch's inputs and outputs, or flat storage for those of any batch."""

    features: Tensor
    lengths: Tensor
    output: Tensor
    frames: Tensor

    def shaped(self, shapes: Sequence[Sequence[int]]) -> "_Tensors":
        pairs = zip(self, shapes, strict=True)
        return _Tensors(*(flat[: math.prod(shape)].view(*shape) for flat, shape in pairs))


class CudaEncoder:
    """Every shape of batch is captured at the start, so that no stream waits for that.

    A thread packs its batch in pinned memory of its own, while the GPU runs another thread's.
    """

    @torch.inference_mode()
    def __init__(self, network: Network, batching: Batching, device: torch.device) -> None:
        self._network, self._batching, self._device = network, batching, device
        self._graphs, self._launching = CudaGraphs(device), threading.Lock()
        self._stream = torch.cuda.Stream(device)  # The LLM's work need not queue behind ours.
        with torch.cuda.device(device):
            self._output_shapes = {n: self._output_shape(n) for n in batching.lengths}
            batches = [
                (count, length)
                for length in batching.lengths
                for count in sizes_up_to(batching.limit(length), 1, _BATCH_SIZES_A_DOUBLING)
            ]
            self._on_gpu = self._storage(batches)
            self._on_gpu.lengths.fill_(batching.lengths[0])
            for batch in sorted(batches, key=math.prod, reverse=True):  # Largest first, to share.
                self._replay(self._on_gpu.shaped(self._shapes(*batch)))
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        self._free: queue.SimpleQueue[_Tensors] = queue.SimpleQueue()
        for _ in range(BATCHES_AT_ONCE):
            self._free.put(_Tensors(*(flat.cpu().pin_memory() for flat in self._on_gpu)))

    @torch.inference_mode()
    def __call__(self, windows: Sequence[Floats]) -> list[Floats]:
        count = round_up(len(windows), 1, _BATCH_SIZES_A_DOUBLING)
        shapes = self._shapes(count, self._batching.padded(max(map(len, windows))))
        storage = self._free.get()
        try:
            host = storage.shaped(shapes)
            stack(windows, host.features.numpy(), host.lengths.numpy())
            self._run(host, self._on_gpu.shaped(shapes))
            output, frames = (tensor[: len(windows)].numpy() for tensor in host[2:])
            return unstack(output.copy(), frames)
        except RuntimeError as error:
            raise ModelError(f"the encoder failed: {first_line(error)}") from error
        finally:
            self._free.put(storage)

    def _run(self, host: _Tensors, gpu: _Tensors) -> None:
        with self._launching, torch.cuda.stream(self._stream):
            gpu.features.copy_(host.features, non_blocking=True)
            gpu.lengths.copy_(host.lengths, non_blocking=True)
            self._replay(gpu)
            host.output.copy_(gpu.output, non_blocking=True)
            host.frames.copy_(gpu.frames, non_blocking=True)
            wait = await_device(self._device)
        wait()

    def _replay(self, gpu: _Tensors) -> None:
        def compute() -> None:
            output, frames = self._network(gpu.features, gpu.lengths)
            gpu.output.copy_(output)
            gpu.frames.copy_(frames)

        self._graphs.replay(gpu.features.shape, compute)

    def _shapes(self, count: int, length: int) -> list[tuple[int, ...]]:
        """A network that takes padding takes samples, so its features are one wide."""
        return [(count, length, 1), (count, 1), (count, *self._output_shapes[length]), (count, 1)]

    def _output_shape(self, length: int) -> torch.Size:
        silence = torch.zeros(1, length, 1, device=self._device)
        output: Tensor = self._network(silence, torch.full_like(silence[:, 0], length))[0]
        return output.shape[1:]

    def _storage(self, batches: list[tuple[int, int]]) -> _Tensors:
        by_tensor = zip(*(self._shapes(*batch) for batch in batches), strict=True)
        sizes = [max(map(math.prod, shapes)) for shapes in by_tensor]
        pairs = zip(sizes, [torch.float32, torch.int32] * 2, strict=True)
        return _Tensors(*(torch.zeros(n, dtype=dtype, device=self._device) for n, dtype in pairs))
