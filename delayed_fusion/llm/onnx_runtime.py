"""Runs the exported tree model in ONNX Runtime, on the CPU and without torch."""

from pathlib import Path

import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.llm.step import Step, padding, widen
from delayed_fusion.onnx_session import DECODER_THREADS, open_session


class OnnxRuntime:
    pass_tokens = 96

    def __init__(self, graph: Path, spec: LlmSpec, slots: int) -> None:
        self.spec = spec
        self.slots = slots
        self._session = open_session(graph, threads=DECODER_THREADS)
        self._pool = np.zeros((slots + 1, 2 * spec.layers, spec.kv_heads, spec.head_size), "f4")
        self._states = np.zeros((slots + 1, spec.hidden_size + 1), "f4")

    def warm_up(self) -> None:
        """It has nothing to prepare."""

    def __call__(self, step: Step) -> Floats:
        # The graph takes no empty table.
        past, new = (widen(t, max(t.shape[1], 1), padding(self.slots)) for t in step[:2])
        step = Step(past, new, step.edges + np.array([[not step.past.size], [0]]))
        pool = self._pool.reshape(-1, *self._pool.shape[2:])
        log_probs: Floats
        log_probs, rows, states = self._session.run(
            None, {"pool": pool, "states": self._states, **step._asdict()}
        )
        self._pool[step.new[0]] = rows
        self._states[step.new[0]] = states
        return log_probs
