"""Where things lie in a repository. Each Triton model has a folder, with its files under `1/`."""

from pathlib import Path

MANIFEST = "delayed-fusion.json"
GRAPH = "model.onnx"
SEARCH = Path("beam_search/1")
LLM = Path("llm/1/model")
LLM_WEIGHTS = "weights"
ENGINE = Path("encoder/1/model.plan")
# For tritonserver's --model-config-name, where it has no onnxruntime backend.
PYTHON_ENCODER_CONFIG = "python-encoder"


def encoder_folder(name: str) -> Path:
    """It holds `GRAPH`. Triton wants this name for the folder of a graph of several files."""
    return Path(name, "1", GRAPH)


def batcher_of(name: str) -> str:
    """The Triton model that gathers an encoder's batches."""
    return f"{name}_batcher"


def checkpoint_folder(name: str) -> Path:
    """For the torch backend, which runs in the batcher's own process."""
    return Path(batcher_of(name), "1", "checkpoint")
