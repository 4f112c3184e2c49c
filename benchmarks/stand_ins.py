"""A model repository in which a tape steers the search. Random networks may do the work besides."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tape import PairReader, Tape

from delayed_fusion.acoustic.batching import Batching, stack
from delayed_fusion.acoustic.encoder import Encoder, Graph
from delayed_fusion.arrays import Floats, Int32s
from delayed_fusion.llm.scorer import Runtime, Scorer
from delayed_fusion.llm.step import Step, tile
from delayed_fusion.llm.tokenizer import TOKENIZERS_FILE
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.repository.layout import LLM
from delayed_fusion.repository.manifest import FORMAT_VERSION, Manifest
from delayed_fusion_export import Recipe
from delayed_fusion_export.configs import repository_texts, write_texts
from delayed_fusion_export.defaults import with_tuned_context

_MODEL = """\
import sys
sys.path.append({folder!r})
import stand_ins
from delayed_fusion_backends.{module} import {name}

class TritonPythonModel({name}):
    def open_{what}(self, repository, manifest, *name):
        return stand_ins.{what}(manifest)
"""
# With no networks, a graph sleeps for about as long as an H100 takes.
_GRAPH_SECONDS, _GRAPH_SECONDS_A_SECOND = 0.003, 5e-5


def write_repository(
    folder: Path, tape: Path, llm: str | None, cache_megabytes: float = 12_288, **deployment: object
) -> Path:
    """As for a GPU. `llm` is one of `shapes.LLMS`, or None for no networks at all."""
    recorded, recipe = Tape(tape), Recipe(device="cuda", **{"backend": "torch", **deployment})
    dtype = "float16" if recipe.backend == "torch" else ""
    tuned = with_tuned_context(recorded.manifest.model.acoustic)
    context = tuned.context.model_copy(update={"lead_in_frames": 0})  # The tape has none.
    acoustic = tuned.model_copy(update={"pad_rows": 5120, "torch_dtype": dtype, "context": context})
    changes = {
        "format_version": FORMAT_VERSION,
        "sources": {"tape": str(tape.resolve()), "llm": llm or ""},
        "cache_megabytes": cache_megabytes,
        "deployment": recipe.deployment,
        "model": recorded.manifest.model.model_copy(update={"acoustic": acoustic}),
    }
    texts = repository_texts(recorded.manifest.model_copy(update=changes))
    texts[f"{LLM}/{TOKENIZERS_FILE}"] = recorded.tokenizer
    encoder = (
        ("encoder_batcher", "batcher", "encoder") if dtype else ("encoder", "encoder", "graph")
    )
    for model, module, what in (encoder, ("llm", "llm", "scorer")):
        names = {"module": module, "name": f"{module.capitalize()}Model", "what": what}
        texts[f"{model}/1/model.py"] = _MODEL.format(folder=str(Path(__file__).parent), **names)
    write_texts(folder, texts)
    return folder


def encoder(manifest: Manifest) -> Encoder:
    tape, batching = Tape(Path(manifest.sources["tape"])), manifest.batching("encoder")
    llm = manifest.sources["llm"]
    work = random_encoder(batching, toy=llm == "toy") if llm else _Packer(batching)

    def encode(windows: Sequence[Floats]) -> list[Floats]:
        work(windows)
        return tape.encode(windows)

    return encode


def random_encoder(batching: Batching, toy: bool) -> Encoder:
    import shapes
    import torch

    from delayed_fusion.acoustic.network import Network
    from delayed_fusion.acoustic.torch_encoder import torch_encoder

    network = Network(*shapes.random_granite(toy))
    network.set_dtype(shapes.half(torch.float16))
    return torch_encoder(network, batching, shapes.DEVICE)


class _Packer:
    """The host's share of a batch."""

    def __init__(self, batching: Batching) -> None:
        self._batching, self._storage = batching, np.zeros(batching.most_rows, np.float32)

    def __call__(self, windows: Sequence[Floats]) -> None:
        count, length = len(windows), self._batching.padded(max(map(len, windows)))
        features = self._storage[: count * length].reshape(count, length, 1)
        stack(windows, features, np.empty((count, 1), np.int32))


def graph(manifest: Manifest) -> Graph:
    tape, gpu = Tape(Path(manifest.sources["tape"])), threading.Lock()

    def run(features: Floats, lengths: Int32s) -> list[np.ndarray]:
        with gpu:
            time.sleep(_GRAPH_SECONDS + features.size / SAMPLE_RATE * _GRAPH_SECONDS_A_SECOND)
        return [np.stack(tape.encode(features)), lengths // tape.frame_samples]

    return run


def scorer(manifest: Manifest) -> Scorer:
    return Scorer(_SteeredRuntime(manifest))


class _SteeredRuntime:
    def __init__(self, manifest: Manifest) -> None:
        self._tape, shape = Tape(Path(manifest.sources["tape"])), manifest.sources["llm"]
        self._work = _random_runtime(shape, manifest.cache_megabytes) if shape else None
        self.spec, self.pass_tokens = manifest.llm_spec, 1024
        self.slots = (
            self._work.slots if self._work else self.spec.slots(manifest.cache_megabytes, 2)
        )
        self._pairs = PairReader(self.slots)

    def warm_up(self) -> None:
        if self._work:
            self._work.warm_up()

    def __call__(self, step: Step) -> Floats:
        self._work(step) if self._work else tile(step, self.spec.max_tokens, self.slots)
        return self._tape.scores(self._pairs(step))


def _random_runtime(shape: str, cache_megabytes: float) -> Runtime:
    import shapes

    from delayed_fusion.llm.checkpoint import as_tree
    from delayed_fusion.llm.torch_runtime import TorchRuntime

    tree, spec = as_tree(shapes.random_llm(shape))
    return TorchRuntime(tree, spec, spec.slots(cache_megabytes, tree.head_rows.dtype.itemsize))
