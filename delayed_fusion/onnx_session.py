"""The ONNX Runtime settings that the encoder and the LLM share."""

from pathlib import Path

import onnxruntime

from delayed_fusion.errors import ModelError, first_line

_CPU_INFO = Path("/proc/cpuinfo")


def open_session(path: Path, device: str = "cpu", threads: int = 0) -> onnxruntime.InferenceSession:
    """Open a graph. With `threads` at 0, ONNX Runtime takes one for each core."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    # An idle model must not spin on the cores that the other one needs.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI the fast int8 kernels saturate. With it, the safe ones are five times slower.
    if not (_CPU_INFO.exists() and "vnni" in _CPU_INFO.read_text()):
        settings.add_session_config_entry("session.x64quantprecision", "1")
    settings.add_session_config_entry("session.set_denormal_as_zero", "1")
    # Plans are kept per input shape, and ours never repeat.
    settings.enable_mem_pattern = False
    provider = "CUDAExecutionProvider" if device == "cuda" else "CPUExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise ModelError("the encoder on CUDA needs onnxruntime-gpu in place of onnxruntime")
    try:
        return onnxruntime.InferenceSession(path, settings, providers=[provider])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise ModelError(f"cannot load {path}: {first_line(error)}") from error
