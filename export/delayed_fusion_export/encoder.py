"""Exports a CTC model to ONNX, and checks the graph against the original."""

from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from transformers import AutoConfig, AutoFeatureExtractor, AutoModelForCTC

from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.hub import load_labels, load_weights, loading
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion_export.check import check_clips, check_encoder
from delayed_fusion_export.families import FAMILIES
from delayed_fusion_export.quantize import HalfLinear, layers_that_may_overflow, quantize
from delayed_fusion_export.trace import save, trace


@torch.no_grad()
def export_encoder(source: str, precision: str, graph: Path) -> AcousticSpec:
    with loading("CTC model", source):
        kind = AutoConfig.from_pretrained(source, trust_remote_code=False).model_type
        if kind not in FAMILIES:
            raise ValueError(f"its type is {kind!r}; supported: {', '.join(FAMILIES)}")
        model = load_weights(AutoModelForCTC, source, torch.float32)
        extractor = AutoFeatureExtractor.from_pretrained(source, trust_remote_code=False)
        _, labels, blank = load_labels(source)
        if extractor.sampling_rate != SAMPLE_RATE:
            raise ValueError(f"it takes {extractor.sampling_rate} Hz audio, not {SAMPLE_RATE} Hz")
        family = FAMILIES[kind](model, extractor)
    spec = AcousticSpec(
        labels=labels,
        blank=blank,
        frame_samples=family.frame_samples,
        features=family.features,
        pad_rows=1 if precision == "int8" else family.pad_rows,
    )

    clips = check_clips()
    expected = [_stock_posteriors(model, extractor, clip) for clip in clips]
    del model
    if precision == "int8":
        quantize(family, family.int8_linear)
    rows = torch.from_numpy(spec.features(clips[0]))
    if precision == "fp16":
        run = partial(family, rows[None], torch.tensor([[len(rows)]]))
        quantize(family, HalfLinear, keep=layers_that_may_overflow(family, run))
    rows = rows[: 2 * SAMPLE_RATE // spec.features.hop_samples]
    inputs = {
        "FEATURES": (torch.stack([rows, rows]), (0, 1)),
        "LENGTH": (torch.full((2, 1), len(rows), dtype=torch.int32), (0,)),
    }
    traced = trace(family, inputs, ["LOG_PROBS", "FRAMES"], source)
    _name_axes(traced.graph, spec)
    save(traced, graph)

    check_encoder(Encoder(graph), spec, expected, precision, f"the {precision} graph of {source}")
    return spec


def _stock_posteriors(model: Any, extractor: Any, samples: Floats) -> Floats:
    inputs = extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    posteriors: Floats = model(**inputs).logits[0].softmax(dim=-1).numpy()
    return posteriors


def _name_axes(graph: ir.Graph, spec: AcousticSpec) -> None:
    """Triton holds these shapes against its config, and TensorRT ties axes that share a name."""
    (features, lengths), (log_probs, frames) = graph.inputs, graph.outputs
    features.shape = ir.Shape(["batch", "rows", spec.features.width])
    log_probs.shape = ir.Shape(["batch", "frames", len(spec.labels)])
    lengths.shape = frames.shape = ir.Shape(["batch", 1])
