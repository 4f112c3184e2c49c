"""Exports a CTC model, as an ONNX graph or for the torch backend, and checks it."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from transformers import AutoModelForCTC
from transformers.utils import FEATURE_EXTRACTOR_NAME

from delayed_fusion.acoustic.batching import Batching
from delayed_fusion.acoustic.encoder import GraphEncoder, onnx_graph
from delayed_fusion.acoustic.extractors import Extractor, extractor_settings, load_extractor
from delayed_fusion.acoustic.network import Network, ctc_config
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.acoustic.torch_encoder import torch_encoder
from delayed_fusion.arrays import Floats
from delayed_fusion.hub import load_labels, load_weights, loading
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.search.ctc.spec import encoder_shape
from delayed_fusion_export.check import check_clips, check_encoder
from delayed_fusion_export.quantize import (
    HalfLinear,
    TokenInt8Linear,
    WindowInt8Linear,
    layers_never_called,
    layers_that_may_overflow,
    quantize,
)
from delayed_fusion_export.trace import save, trace

# Windows are padded to a multiple of 0.32 s, which divides the blocks that Granite attends within.
_PAD_SAMPLES = 5120


@torch.no_grad()
def export_encoder(source: str, precision: str, graph: Path) -> AcousticSpec:
    network, spec, expected = _load(source, precision)
    _reduce_precision(network, precision, spec)
    speech = np.resize(check_clips()[0], network.family.traced_seconds * SAMPLE_RATE)
    rows = torch.from_numpy(spec.features(speech))
    inputs = {
        "FEATURES": (torch.stack([rows, rows]), (0, 1)),
        "LENGTH": (torch.full((2, 1), len(rows), dtype=torch.int32), (0,)),
    }
    traced = trace(network, inputs, [encoder_shape(spec).output_name, "FRAMES"], source)
    _name_axes(traced.graph, spec)
    save(traced, graph)

    encoder = GraphEncoder(onnx_graph(graph), Batching(spec.pad_rows))
    check_encoder(encoder, spec, expected, precision, f"the {precision} graph of {source}")
    return spec


@torch.no_grad()
def export_for_torch(source: str, precision: str, folder: Path) -> AcousticSpec:
    """Keeps the checkpoint itself. A model that fp16 is too narrow for runs in bf16."""
    network, spec, expected = _load(source, precision, keep_in=folder)
    spec.torch_dtype = "float32"
    if precision == "fp16":
        overflows = layers_that_may_overflow(network, _sample_run(network, spec))
        spec.torch_dtype, precision = ("bfloat16", "bf16") if overflows else ("float16", "fp16")
    network.set_dtype(getattr(torch, spec.torch_dtype))
    encoder = torch_encoder(network, Batching(spec.pad_rows), "cpu")
    check_encoder(encoder, spec, expected, precision, f"{source} in {precision}")
    return spec


def describe(network: Network, extractor: Extractor, source: str, precision: str) -> AcousticSpec:
    """An int8 graph may scale by its whole batch, so it gets neither padding nor neighbours."""
    _, labels, blank = load_labels(source)
    return AcousticSpec(
        labels=labels,
        blank=blank,
        frame_samples=network.family.frame_samples,
        features=extractor.features,
        pad_rows=_PAD_SAMPLES if network.family.masks_padding and precision != "int8" else 1,
        best_labels=network.best_labels,
        evens_level=True,
    )


def _load(
    source: str, precision: str, keep_in: Path | None = None
) -> tuple[Network, AcousticSpec, list[Floats]]:
    """With the stock model's posteriors for each of `check_clips`."""
    with loading("CTC model", source):
        ctc_config(source)
        extractor = load_extractor(source)
        load_labels(source)  # So that nothing is refused only after the weights have come.
        model = load_weights(AutoModelForCTC, source, torch.float32)
        if keep_in:
            model.save_pretrained(keep_in)
            (keep_in / FEATURE_EXTRACTOR_NAME).write_text(json.dumps(extractor_settings(source)))
        expected = [_stock_posteriors(model, extractor, clip) for clip in check_clips()]
        network = Network(model, extractor)
        spec = describe(network, extractor, source, precision)
    spec.fingerprint = _fingerprint(model)
    return network, spec, expected


def _stock_posteriors(model: Any, extractor: Extractor, samples: Floats) -> Floats:
    posteriors: Floats = model(**extractor.stock_inputs(samples)).logits[0].softmax(dim=-1).numpy()
    return posteriors


def _fingerprint(model: Any) -> str:
    """Of the CTC head, which any training changes."""
    head = model.ctc_head if hasattr(model, "ctc_head") else model.lm_head
    return hashlib.sha256(head.weight.numpy().tobytes()).hexdigest()[:16]


def _sample_run(network: Network, spec: AcousticSpec) -> partial[object]:
    rows = torch.from_numpy(spec.encoder_input(check_clips()[0]))
    return partial(network, rows[None], torch.tensor([[len(rows)]]))


def _reduce_precision(network: Network, precision: str, spec: AcousticSpec) -> None:
    family, run = network.family, _sample_run(network, spec)
    if precision == "int8":
        layer = WindowInt8Linear if family.scales_by_window else TokenInt8Linear
        quantize(family, layer, keep=layers_never_called(family, run))
    elif precision == "fp16" and (overflows := layers_that_may_overflow(family, run)):
        quantize(family, HalfLinear, keep=layers_never_called(family, run) | overflows)
    elif precision == "fp16":
        network.set_dtype(torch.float16)


def _name_axes(graph: ir.Graph, spec: AcousticSpec) -> None:
    """Triton holds these shapes against its config, and TensorRT ties axes that share a name."""
    (features, lengths), (output, frames) = graph.inputs, graph.outputs
    features.shape = ir.Shape(["batch", "rows", spec.features.width])
    output.shape = ir.Shape(["batch", "frames", *encoder_shape(spec).output[1:]])
    lengths.shape = frames.shape = ir.Shape(["batch", 1])
