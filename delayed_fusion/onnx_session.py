"""The ONNX Runtime settings that all the graphs share."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from delayed_fusion.errors import ModelError, first_line

_CPU_INFO = Path("/proc/cpuinfo")
# A decoder's pass is thousands of small steps. A second thread saves a fifth of its time and takes
# half as much CPU again, which on a small machine comes out of the encoder's.
DECODER_THREADS = max(1, min(8, (os.cpu_count() or 1) // 4))


def open_session(path: Path, device: str = "cpu", threads: int = 0) -> onnxruntime.InferenceSession:
    """`device` is "cpu" or "cuda:N". With `threads` at 0, ONNX Runtime takes one for each core."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    # An idle thread must not spin on a core that other work needs.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without VNNI the fast int8 kernels saturate. With it, the safe ones are five times slower.
    if not (_CPU_INFO.exists() and "vnni" in _CPU_INFO.read_text()):
        settings.add_session_config_entry("session.x64quantprecision", "1")
    # This reaches the calling thread too, where NumPy would warn when it first looks at a type.
    np.finfo(np.float32), np.finfo(np.float64)
    settings.add_session_config_entry("session.set_denormal_as_zero", "1")
    # Plans are kept per input shape, and ours never repeat.
    settings.enable_mem_pattern = False
    kind, _, gpu = device.partition(":")
    provider = f"{kind.upper()}ExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise ModelError("the encoder on CUDA needs onnxruntime-gpu in place of onnxruntime")
    try:
        return onnxruntime.InferenceSession(
            path, settings, [(provider, {"device_id": gpu} if gpu else {})]
        )
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise ModelError(f"cannot load {path}: {first_line(error)}") from error


def run(session: onnxruntime.InferenceSession, inputs: Mapping[str, Any], name: str) -> list[Any]:
    try:
        return list(session.run(None, inputs))
    except Exception as error:
        raise ModelError(f"the {name} failed: {first_line(error)}") from error
