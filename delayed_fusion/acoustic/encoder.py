"""Runs an exported encoder in ONNX Runtime."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.arrays import Floats
from delayed_fusion.onnx_session import open_session, run

# Much of the graph runs on one thread, so a second window uses what the first leaves idle.
WINDOWS_AT_ONCE = 2


class Encoder:
    """A graph from FEATURES and LENGTH to an output for each frame, and the number of FRAMES."""

    def __init__(self, graph: Path, device: str = "cpu") -> None:
        self._session = open_session(graph, device)

    def run(self, features: Floats, lengths: NDArray[np.int32]) -> tuple[Floats, NDArray[np.int32]]:
        """[batch, rows, width], [batch, 1] -> [batch, frames, labels], [batch, 1]"""
        log_probs, frames = run(self._session, {"FEATURES": features, "LENGTH": lengths}, "encoder")
        return log_probs, frames

    def __call__(self, features: Floats, length: int) -> Floats:
        """One window: [rows, width] -> [frames, labels], with no padding."""
        log_probs, frames = self.run(features[None], np.array([[length]], np.int32))
        return log_probs[0, : frames.item()]
