"""Exports a CTC model to ONNX, and checks the graph against the original."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from transformers import MODEL_FOR_CTC_MAPPING, AutoConfig, AutoModelForCTC

from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.hub import load_labels, load_weights, loading, pretrained
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion_export.check import check_clips, check_encoder
from delayed_fusion_export.extractors import Extractor, load_extractor
from delayed_fusion_export.families import family_of
from delayed_fusion_export.families.family import Family
from delayed_fusion_export.quantize import (
    HalfLinear,
    layers_never_called,
    layers_that_may_overflow,
    quantize,
)
from delayed_fusion_export.trace import save, trace


@torch.no_grad()
def export_encoder(source: str, precision: str, graph: Path) -> AcousticSpec:
    clips = check_clips()
    with loading("CTC model", source):
        config = _ctc_config(source)
        extractor = load_extractor(source)
        _, labels, blank = load_labels(source)
        model = load_weights(AutoModelForCTC, source, torch.float32)
        expected = [_stock_posteriors(model, extractor, clip) for clip in clips]
        family = family_of(config)(model, extractor.features)
    spec = AcousticSpec(
        labels=labels,
        blank=blank,
        frame_samples=family.frame_samples,
        features=extractor.features,
        pad_rows=1 if precision == "int8" else family.pad_rows,
        fingerprint=_fingerprint(model),
        evens_level=True,
    )
    del model

    _reduce_precision(family, precision, torch.from_numpy(spec.features(clips[0])))
    rows = torch.from_numpy(spec.features(np.resize(clips[0], family.traced_seconds * SAMPLE_RATE)))
    inputs = {
        "FEATURES": (torch.stack([rows, rows]), (0, 1)),
        "LENGTH": (torch.full((2, 1), len(rows), dtype=torch.int32), (0,)),
    }
    traced = trace(family, inputs, ["LOG_PROBS", "FRAMES"], source)
    _name_axes(traced.graph, spec)
    save(traced, graph)

    check_encoder(Encoder(graph), spec, expected, precision, f"the {precision} graph of {source}")
    return spec


def _ctc_config(source: str) -> Any:
    """Refuses what cannot work, from the config alone."""
    config = pretrained(AutoConfig, source)
    if type(config) not in MODEL_FOR_CTC_MAPPING:
        raise ValueError(f"its type is {config.model_type!r}, which is not a CTC model")
    if not any(name.endswith("ForCTC") for name in config.architectures or ["ForCTC"]):
        raise ValueError(f"it is a {config.architectures[0]}, which has no CTC head")
    return config


def _stock_posteriors(model: Any, extractor: Extractor, samples: Floats) -> Floats:
    posteriors: Floats = model(**extractor.stock_inputs(samples)).logits[0].softmax(dim=-1).numpy()
    return posteriors


def _fingerprint(model: Any) -> str:
    """Of the CTC head, which any training changes."""
    head = model.ctc_head if hasattr(model, "ctc_head") else model.lm_head
    return hashlib.sha256(head.weight.numpy().tobytes()).hexdigest()[:16]


def _reduce_precision(family: Family, precision: str, rows: torch.Tensor) -> None:
    run = partial(family, rows[None], torch.tensor([[len(rows)]]))
    if precision == "int8":
        quantize(family, family.int8_linear, keep=layers_never_called(family, run))
    elif precision == "fp16":
        keep = layers_never_called(family, run) | layers_that_may_overflow(family, run)
        quantize(family, HalfLinear, keep)


def _name_axes(graph: ir.Graph, spec: AcousticSpec) -> None:
    """Triton holds these shapes against its config, and TensorRT ties axes that share a name."""
    (features, lengths), (log_probs, frames) = graph.inputs, graph.outputs
    features.shape = ir.Shape(["batch", "rows", spec.features.width])
    log_probs.shape = ir.Shape(["batch", "frames", len(spec.labels)])
    lengths.shape = frames.shape = ir.Shape(["batch", 1])
