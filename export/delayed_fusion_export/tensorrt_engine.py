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

from delayed_fusion.acoustic.batching import Batching
from delayed_fusion.acoustic.encoder import GraphEncoder, onnx_graph
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats, Int32s
from delayed_fusion.errors import ModelError
from delayed_fusion.repository.layout import ENGINE, GRAPH, encoder_folder
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.ctc.spec import ENCODER, CtcSpec, encoder_shape
from delayed_fusion_export.check import check_clips, check_distance, distance_on
from delayed_fusion_export.store import cached

Shape = tuple[int, int]  # Windows in a batch, and rows in each.


class Profile(NamedTuple):
    least: Shape
    usual: Shape
    most: Shape


def profiles(spec: AcousticSpec, batching: Batching) -> list[Profile]:
    """One for each of the batches' limits, so that no profile needs more memory than a batch."""
    shortest = [spec.rows(0), *list(batching.limits)[:-1]]
    return [
        Profile((1, least), (max(1, count // 2), (least + most) // 2), (count, most))
        for least, (most, count) in zip(shortest, batching.limits.items(), strict=True)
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
    shapes = profiles(spec, manifest.batching(ENCODER))

    def fill(folder: Path) -> None:
        logging.getLogger("delayed_fusion").info("Building the engine. This takes minutes, once.")
        logger = trt.Logger(trt.Logger.WARNING)
        with torch.cuda.device(gpu):
            torch.cuda.synchronize()  # Makes this GPU's context, which TensorRT then finds.
            plan = _build(trt, logger, graph, spec, shapes)
            _check(trt, logger, plan, graph, spec, shapes)
        torch.cuda.empty_cache()
        (folder / ENGINE.name).write_bytes(plan)

    hardware = torch.cuda.get_device_name(gpu), torch.cuda.get_device_capability(gpu)
    digests = [_digest(file) for file in sorted(graph.parent.glob(f"{GRAPH}*"))]
    return cached("engine", [trt.__version__, hardware, digests, shapes], fill) / ENGINE.name


def _build(trt: Any, logger: Any, graph: Path, spec: AcousticSpec, shapes: list[Profile]) -> bytes:
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        cause = parser.get_error(0) if parser.num_errors else "see its log"
        raise ModelError(f"TensorRT cannot read {graph}: {cause}")
    config = builder.create_builder_config()
    for sizes in shapes:
        profile = builder.create_optimization_profile()
        profile.set_shape("FEATURES", *((*shape, spec.features.width) for shape in sizes))
        profile.set_shape("LENGTH", *((batch, 1) for batch, _ in sizes))
        config.add_optimization_profile(profile)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise ModelError(f"TensorRT cannot build an engine from {graph}: see its log")
    return bytes(plan)


def _check(
    trt: Any, logger: Any, plan: bytes, graph: Path, spec: AcousticSpec, shapes: list[Profile]
) -> None:
    """Each profile against the graph, on speech of its usual length."""
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None or (context := engine.create_execution_context()) is None:
        raise ModelError("TensorRT cannot load the engine that it built: see its log")
    reference, output = GraphEncoder(onnx_graph(graph)), encoder_shape(spec).output_name
    for number, (_, (_, rows), _) in enumerate(shapes):
        clip = np.resize(check_clips()[0], rows * spec.features.row_samples)
        expected = Frames.of(*reference([spec.features_of(clip)])).dense(len(spec.labels))
        encoder = GraphEncoder(partial(_run, context, number, output))
        # TensorRT runs fp32 products as TF32, so an fp32 graph gets no tighter limit.
        distance = distance_on(clip, encoder, spec, np.exp(expected))
        check_distance(distance, "fp16", f"profile {number} of the TensorRT engine")


def _run(context: Any, profile: int, output: str, features: Floats, lengths: Int32s) -> list[Any]:
    import torch

    stream = torch.cuda.current_stream().cuda_stream
    context.set_optimization_profile_async(profile, stream)
    tensors = {
        "FEATURES": torch.from_numpy(features).cuda(),
        "LENGTH": torch.from_numpy(lengths).cuda(),
    }
    for name, tensor in tensors.items():
        context.set_input_shape(name, tuple(tensor.shape))
    for name, dtype in ((output, torch.float32), ("FRAMES", torch.int32)):
        tensors[name] = torch.empty(tuple(context.get_tensor_shape(name)), dtype=dtype).cuda()
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.data_ptr())
    if not context.execute_async_v3(stream):
        raise ModelError("the TensorRT engine failed to run: see its log")
    return [tensors[name].cpu().numpy() for name in (output, "FRAMES")]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
