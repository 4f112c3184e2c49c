"""Runs the tree model in torch: under CUDA graphs on a GPU, and eagerly elsewhere."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from delayed_fusion.arrays import Floats
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.llm.tree import Step, pad
from delayed_fusion.llm.tree_model import TreeModel

Sizes = tuple[int, int, int]


class TorchRuntime:
    def __init__(self, model: TreeModel, spec: LlmSpec, slots: int, graphs: bool = True) -> None:
        self.spec = spec
        self.slots = slots
        self.model = model
        self._device = model.head_rows.device
        sharded = len({weight.device for weight in model.parameters()}) > 1
        self._use_graphs = graphs and self._device.type == "cuda" and not sharded
        self.pass_tokens = 768 if self._device.type == "cuda" else 128
        self._pool = model.head_rows.new_zeros(
            (slots + 1, 2 * spec.layers, spec.kv_heads, spec.head_size)
        )
        self._states = torch.zeros((slots + 1, spec.hidden_size + 1), device=self._device)
        self._graphs: dict[Sizes, Callable[[Tensor], Tensor]] = {}
        self._graph_memory: Any = torch.cuda.graph_pool_handle() if self._use_graphs else None

    @torch.inference_mode()
    def __call__(self, step: Step) -> Floats:
        past, new, edges = (table.shape[1] for table in step)
        sizes = (max(past, 1), max(new, 1), edges)
        if self._use_graphs:
            rows = _bucket(max(new, (edges + 1) // 2), smallest=32, steps=2)
            sizes = (_bucket(past, smallest=256, steps=1), rows, 2 * rows)
        tables = pad(step, *sizes, scratch_slot=self.slots)
        packed = torch.from_numpy(np.concatenate([table.ravel() for table in tables]))
        if not self._use_graphs:
            log_probs = self._run(packed.to(self._device), sizes)
        else:
            if sizes not in self._graphs:
                self._graphs[sizes] = self._capture(packed.to(self._device), sizes)
            log_probs = self._graphs[sizes](packed)
        return log_probs.cpu().numpy()[:edges]

    def _run(self, packed: Tensor, sizes: Sizes) -> Tensor:
        parts = packed.split([4 * sizes[0], 5 * sizes[1], 2 * sizes[2]])
        past, new, edges = (part.view(-1, size) for part, size in zip(parts, sizes, strict=True))
        log_probs, rows, states = self.model.forward(
            self._pool.flatten(0, 1), self._states, past, new, edges
        )
        # A masked key still reaches the sum as 0 * NaN, so an overflow must not stay in the pool.
        self._pool[new[0]] = rows.nan_to_num(0.0, 0.0, 0.0)
        self._states[new[0]] = states
        return log_probs

    def _capture(self, inputs: Tensor, sizes: Sizes) -> Callable[[Tensor], Tensor]:
        self._run(inputs, sizes)  # Kernels choose their workspaces on first use, not in a capture.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._graph_memory):
            output = self._run(inputs, sizes)

        def replay(packed: Tensor) -> Tensor:
            inputs.copy_(packed)
            graph.replay()
            return output

        return replay


def _bucket(size: int, smallest: int, steps: int) -> int:
    """Round up to one of `steps` sizes in each doubling."""
    unit = max(smallest, 2 ** (max(size - 1, 1).bit_length() - 1) // steps)
    return max(1, -(-size // unit)) * unit
