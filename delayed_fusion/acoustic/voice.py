"""Silero's voice activity detector."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delayed_fusion.acoustic.level import evened
from delayed_fusion.arrays import Floats
from delayed_fusion.onnx_session import open_session, run

FRAME_SAMPLES = 512
_CONTEXT_SAMPLES = 64
# Taken from the package's files, because importing it loads torch and limits that to one thread.
_GRAPH = "silero_vad/data/silero_vad_16k_sequence.onnx"


def voice_probabilities(samples: Floats) -> Floats:
    """For each `FRAME_SAMPLES` of audio at any level, how likely it is to be speech."""
    padded = np.pad(evened(samples), (_CONTEXT_SAMPLES, FRAME_SAMPLES - 1))
    frames = sliding_window_view(padded, _CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
    state = np.zeros((1, 1, 128), np.float32)
    inputs = {"input": np.ascontiguousarray(frames), "h": state, "c": state}
    probabilities: Floats = run(_session(), inputs, "voice detector")[0].ravel()
    return probabilities


@cache
def _session() -> Any:
    return open_session(Path(str(distribution("silero-vad").locate_file(_GRAPH))), threads=1)
