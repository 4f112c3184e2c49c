"""Runs an exported encoder's graph."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from delayed_fusion.acoustic.batching import Batching, stack, unstack
from delayed_fusion.arrays import Floats, Int32s

Encoder = Callable[[Sequence[Floats]], list[Floats]]
"""Windows of [rows, ...] -> the output of each, [frames, ...]. It is thread-safe."""
Graph = Callable[[Floats, Int32s], Sequence[Any]]
"""FEATURES [batch, rows, ...], LENGTH [batch, 1] -> [batch, frames, ...], FRAMES [batch, 1]"""


def onnx_graph(path: Path, device: str = "cpu") -> Graph:
    from delayed_fusion.onnx_session import open_session, run  # The client has no ONNX Runtime.

    session = open_session(path, device)
    return lambda features, lengths: run(
        session, {"FEATURES": features, "LENGTH": lengths}, "encoder"
    )


class GraphEncoder:
    """Pads windows to one length for a graph, and takes the padding off its output."""

    def __init__(self, graph: Graph, batching: Batching | None = None) -> None:
        self._graph, self._batching = graph, batching or Batching()

    def __call__(self, windows: Sequence[Floats]) -> list[Floats]:
        length = self._batching.padded(max(map(len, windows)))
        features = np.empty((len(windows), length, *windows[0].shape[1:]), np.float32)
        stack(windows, features, lengths := np.empty((len(windows), 1), np.int32))
        return unstack(*self._graph(features, lengths))
