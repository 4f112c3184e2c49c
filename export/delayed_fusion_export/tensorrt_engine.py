"""Builds the encoder's TensorRT engine, under TensorRT 10 or 11.

The network is strongly typed: its precisions are those of the ONNX graph.
"""

import hashlib
import logging
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import ModelError
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.repository.layout import ENGINE, GRAPH, encoder_folder
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.ctc.spec import ENCODER, CtcSpec
from delayed_fusion_export.check import check_clips, check_encoder
from delayed_fusion_export.store import cached

Shape = tuple[int, int]  # Windows in a batch, and rows in each.
PROFILES = 2


class Profile(NamedTuple):
    least: Shape
    usual: Shape
    most: Shape


def profiles(spec: AcousticSpec) -> list[Profile]:
    """One for live windows, and one for any other. Triton takes the nearest that fits."""
    least, batch = (1, spec.rows(0)), spec.max_batch
    live, longest_live, file = (spec.rows(seconds * SAMPLE_RATE) for seconds in (8, 16, 24))
    return [
        Profile(least, (batch, live), (batch, longest_live)),
        Profile(least, ((batch + 1) // 2, file), (batch, spec.max_rows)),
    ]


def can_build() -> bool:
    import torch

    return bool(find_spec("tensorrt_bindings")) and torch.cuda.is_available()


def cached_engine(repository: Path) -> Path:
    """The engine for this GPU and this TensorRT. It is built and checked on first use."""
    if not can_build():
        raise ModelError("the tensorrt backend needs a GPU, and TensorRT's Python bindings")
    # Not through `tensorrt`, which brings libraries that may differ from those Triton loads.
    import tensorrt_bindings as trt
    import torch

    manifest, graph = Manifest.read(repository), repository / encoder_folder(ENCODER) / GRAPH
    if not isinstance(manifest.model, CtcSpec):
        raise ModelError("the tensorrt backend runs only a CTC model's encoder")
    spec, gpu = manifest.model.acoustic, manifest.deployment.encoder_gpu

    def fill(folder: Path) -> None:
        logging.getLogger("delayed_fusion").info("Building the engine. This takes minutes, once.")
        logger = trt.Logger(trt.Logger.WARNING)
        with torch.cuda.device(gpu):
            torch.cuda.synchronize()  # Makes this GPU's context, which TensorRT then finds.
            plan = _build(trt, logger, graph, spec)
            _check(trt, logger, plan, graph, spec)
        torch.cuda.empty_cache()
        (folder / ENGINE.name).write_bytes(plan)

    hardware = torch.cuda.get_device_name(gpu), torch.cuda.get_device_capability(gpu)
    digests = [_digest(file) for file in sorted(graph.parent.glob(f"{GRAPH}*"))]
    return (
        cached("engine", [trt.__version__, hardware, digests, profiles(spec)], fill) / ENGINE.name
    )


def _build(trt: Any, logger: Any, graph: Path, spec: AcousticSpec) -> bytes:
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        cause = parser.get_error(0) if parser.num_errors else "see its log"
        raise ModelError(f"TensorRT cannot read {graph}: {cause}")
    config = builder.create_builder_config()
    for shapes in profiles(spec):
        profile = builder.create_optimization_profile()
        profile.set_shape("FEATURES", *((*shape, spec.features.width) for shape in shapes))
        profile.set_shape("LENGTH", *((batch, 1) for batch, _ in shapes))
        config.add_optimization_profile(profile)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise ModelError(f"TensorRT cannot build an engine from {graph}: see its log")
    return bytes(plan)


def _check(trt: Any, logger: Any, plan: bytes, graph: Path, spec: AcousticSpec) -> None:
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None or (context := engine.create_execution_context()) is None:
        raise ModelError("TensorRT cannot load the engine that it built: see its log")
    reference = Encoder(graph)
    expected = [np.exp(reference(*spec.padded_features(clip))) for clip in check_clips()]
    for number in range(engine.num_optimization_profiles):
        name = f"profile {number} of the TensorRT engine"
        # TensorRT runs fp32 products as TF32, so an fp32 graph gets no tighter limit.
        check_encoder(partial(_run, context, number), spec, expected, "fp16", name)


def _run(context: Any, profile: int, features: Floats, length: int) -> Floats:
    import torch

    stream = torch.cuda.current_stream().cuda_stream
    context.set_optimization_profile_async(profile, stream)
    tensors = {
        "FEATURES": torch.from_numpy(features[None]).cuda(),
        "LENGTH": torch.tensor([[length]], dtype=torch.int32).cuda(),
    }
    for name, tensor in tensors.items():
        context.set_input_shape(name, tuple(tensor.shape))
    for name, dtype in (("LOG_PROBS", torch.float32), ("FRAMES", torch.int32)):
        tensors[name] = torch.empty(tuple(context.get_tensor_shape(name)), dtype=dtype).cuda()
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.data_ptr())
    if not context.execute_async_v3(stream):
        raise ModelError("the TensorRT engine failed to run: see its log")
    log_probs: Floats = tensors["LOG_PROBS"][0, : int(tensors["FRAMES"])].cpu().numpy()
    return log_probs


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
