"""Runs the tree model in torch: under CUDA graphs on a GPU, and eagerly elsewhere."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from delayed_fusion.arrays import Floats, Ints
from delayed_fusion.cuda_graphs import CudaGraphs, await_device
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.llm.step import TILE_QUERIES, Step, Tiles, padding, tile, widen
from delayed_fusion.llm.tree_attention import TiledAttention
from delayed_fusion.llm.tree_model import TreeModel
from delayed_fusion.sizes import round_up, sizes_up_to

# A tile has this many keys, or for a longer sequence as many as the model reads.
_USUAL_WIDTH = 256
# A graph has room for a tile, and for so many edges, for each so many new tokens.
_ROWS_A_TILE, _EDGES_A_ROW = TILE_QUERIES // 2, 2
_ROWS_UNIT, _SIZES_A_DOUBLING = 32, 2


class _Sizes(NamedTuple):
    new: int
    edges: int
    tiles: int
    width: int

    @classmethod
    def of_graph(cls, rows: int, width: int) -> "_Sizes":
        return cls(rows, rows * _EDGES_A_ROW, rows // _ROWS_A_TILE, width)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of `new`, of the edges, and of the three tables of `Tiles`."""
        keys, queries = (4, self.tiles, self.width), (self.tiles, TILE_QUERIES)
        return [(5, self.new), (2, self.edges), keys, queries, (self.new,)]


class TorchRuntime:
    def __init__(self, model: TreeModel, spec: LlmSpec, slots: int, graphs: bool = True) -> None:
        self.spec = spec
        self.slots = slots
        self.model = model
        self._device = device = model.head_rows.device
        sharded = len({weight.device for weight in model.parameters()}) > 1
        use_graphs = graphs and device.type == "cuda" and not sharded
        self._graphs = CudaGraphs(device) if use_graphs else None
        self.pass_tokens = 1024 if device.type == "cuda" else 128
        self._widths = sorted({min(_USUAL_WIDTH, spec.max_tokens), spec.max_tokens})
        self._pool = model.head_rows.new_zeros(
            (spec.layers, slots + 1, 2, spec.kv_heads, spec.head_size)
        )
        self._states = torch.zeros((slots + 1, spec.hidden_size + 1), device=device)
        self._fixed: dict[_Sizes, tuple[Tensor, Tensor]] = {}  # Each graph's input and output.

    def warm_up(self) -> None:
        """Capture every graph that a pass may need. Its last sequence can overshoot its size."""
        most = self.pass_tokens + self.spec.max_tokens if self._graphs else 0
        nothing = Step(*(np.empty((rows, 0), np.int64) for rows in (4, 5, 2)))
        for width in reversed(self._widths):
            for rows in reversed(sizes_up_to(most, _ROWS_UNIT, _SIZES_A_DOUBLING)):
                tiles = tile(nothing, width, self.slots)
                self._run(nothing, tiles, _Sizes.of_graph(rows, width))

    def __call__(self, step: Step) -> Floats:
        new, edges, longest = step.new.shape[1], step.edges.shape[1], step.new[1].max(initial=0) + 1
        width = next(width for width in self._widths if width >= longest)
        tiles = tile(step, width, self.slots)
        sizes = _Sizes(max(new, 1), edges, max(len(tiles.queries), 1), width)
        if self._graphs:
            rows = max(new, math.ceil(edges / _EDGES_A_ROW), sizes.tiles * _ROWS_A_TILE)
            sizes = _Sizes.of_graph(round_up(rows, _ROWS_UNIT, _SIZES_A_DOUBLING), width)
        return self._run(step, tiles, sizes)[:edges]

    @torch.inference_mode()
    def _run(self, step: Step, tiles: Tiles, sizes: _Sizes) -> Floats:
        packed = torch.from_numpy(self._pack(step, tiles, sizes))
        if not self._graphs:
            return self._compute(packed.to(self._device), sizes).cpu().numpy()
        if sizes not in self._fixed:
            self._fixed[sizes] = packed.to(self._device), self._states.new_empty(sizes.edges)
        inputs, output = self._fixed[sizes]
        with torch.cuda.device(self._device):
            inputs.copy_(packed, non_blocking=True)
            self._graphs.replay(sizes, partial(self._compute_into, output, inputs, sizes))
            await_device(self._device)()
        return output.cpu().numpy()

    def _pack(self, step: Step, tiles: Tiles, sizes: _Sizes) -> Ints:
        """One array, so that it takes one copy. Each edge begins at its parent's slot."""
        nowhere, zeros = padding(self.slots), np.zeros(2, np.int64)
        slots = np.concatenate([step.past[0], step.new[0]])
        tables = [
            widen(step.new, sizes.new, nowhere),
            widen(np.stack([slots[step.edges[0]], step.edges[1]]), sizes.edges, zeros),
            widen(tiles.keys, sizes.tiles, nowhere),
            widen(tiles.queries[None], sizes.tiles, zeros),
            widen(tiles.places[None], sizes.new, zeros),
        ]
        return np.concatenate([table.ravel() for table in tables])

    def _compute_into(self, output: Tensor, packed: Tensor, sizes: _Sizes) -> None:
        output.copy_(self._compute(packed, sizes))

    def _compute(self, packed: Tensor, sizes: _Sizes) -> Tensor:
        parts = packed.split([math.prod(shape) for shape in sizes.shapes])
        new, edges, *tiles = map(Tensor.view, parts, sizes.shapes)
        self._states[new[0]] = self.model.states(TiledAttention(self._pool, new, *tiles), new)
        return self.model.log_probs(self._states.index_select(0, edges[0]), edges[1])
