"""Opens the models that a manifest describes."""

from pathlib import Path

from delayed_fusion.acoustic.encoder import Encoder, Graph, GraphEncoder, onnx_graph
from delayed_fusion.errors import ModelError
from delayed_fusion.llm.language_model import LanguageModel, open_torch_runtime
from delayed_fusion.llm.onnx_runtime import OnnxRuntime
from delayed_fusion.llm.scorer import Scorer
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.repository.layout import (
    GRAPH,
    LLM,
    LLM_WEIGHTS,
    MANIFEST,
    checkpoint_folder,
    encoder_folder,
)
from delayed_fusion.repository.manifest import Manifest


def load_encoder(repository: Path, manifest: Manifest, name: str) -> Encoder:
    """In this process: torch runs a checkpoint, and ONNX Runtime a graph."""
    if dtype := manifest.model.encoders[name].torch_dtype:
        from delayed_fusion.acoustic.torch_encoder import load_network, torch_encoder

        network = load_network(repository / checkpoint_folder(name), dtype)
        return torch_encoder(network, manifest.batching(name), manifest.encoder_device)
    return GraphEncoder(load_graph(repository, manifest, name), manifest.batching(name))


def load_graph(repository: Path, manifest: Manifest, name: str) -> Graph:
    return onnx_graph(repository / encoder_folder(name) / GRAPH, manifest.encoder_device)


def load_llm(repository: Path, manifest: Manifest) -> LanguageModel:
    """On the CPU the LLM is an ONNX graph, and torch is not imported."""
    if (spec := manifest.llm_spec) is None:
        raise ModelError(f"{repository / MANIFEST} names no LLM")
    folder, megabytes = repository / LLM, manifest.cache_megabytes
    if manifest.device == "cuda":
        device = f"cuda:{manifest.deployment.llm_gpus}"
        runtime = open_torch_runtime(folder / LLM_WEIGHTS, device, megabytes)
    else:
        runtime = OnnxRuntime(folder / GRAPH, spec, spec.slots(megabytes, 4))
    return LanguageModel(Tokenizer(folder, spec), Scorer(runtime))
