"""Exports an LLM: as an ONNX graph for the CPU, and as its own weights for CUDA."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from delayed_fusion.errors import ModelError
from delayed_fusion.hub import load_weights, loading
from delayed_fusion.llm.checkpoint import (
    as_tree,
    load_model,
    save_tokenizer,
    score_error,
    start_token,
    stock_scores,
)
from delayed_fusion.llm.onnx_runtime import OnnxRuntime
from delayed_fusion.llm.request import ScoreRequest
from delayed_fusion.llm.scorer import Scorer
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.llm.tokenizer import open_tokenizer
from delayed_fusion.repository.layout import GRAPH, LLM_WEIGHTS
from delayed_fusion_export.quantize import TokenInt8Linear, layers_with_outliers, quantize
from delayed_fusion_export.trace import save, trace

# Mean error against the original, in nats a token.
TOLERANCE = {"fp32": 1e-3, "int8": 0.25}

_CHECK_TEXTS = [
    "we walked down to the river",
    "we walked down to the river before the sun had risen",
    "we walked town two the rivers bank and waited",
    "please send me the report by friday",
]


@torch.no_grad()
def export_llm(source: str, device: str, precision: str, folder: Path) -> LlmSpec:
    if device == "cuda":  # Its weights pass through the CPU, so that an export needs no GPU.
        with loading("LLM", source):
            model = load_weights(AutoModelForCausalLM, source, torch.bfloat16)
        save_tokenizer(source, folder)
        model.save_pretrained(folder / LLM_WEIGHTS)
        return as_tree(model)[1]

    model = load_model(source)
    save_tokenizer(source, folder)
    check = ScoreRequest([start_token(model)], list(map(open_tokenizer(folder), _CHECK_TEXTS)))
    expected = stock_scores(model, check)
    outliers = layers_with_outliers(model.base_model, lambda: stock_scores(model, check))
    tree, spec = as_tree(model)
    if precision == "int8":
        quantize(tree, TokenInt8Linear, keep=outliers)
    inputs = {
        "pool": (torch.zeros(22 * spec.layers, spec.kv_heads, spec.head_size), (0,)),
        "states": (torch.zeros(11, spec.hidden_size + 1), (0,)),
        "past": (torch.zeros(4, 3, dtype=torch.int64), (1,)),
        "new": (torch.zeros(5, 6, dtype=torch.int64), (1,)),
        "edges": (torch.zeros(2, 7, dtype=torch.int64), (1,)),
    }
    save(trace(tree, inputs, ["log_probs", "new_pool", "new_states"], source), folder / GRAPH)

    error = score_error(Scorer(OnnxRuntime(folder / GRAPH, spec, spec.max_tokens)), check, expected)
    if not error < TOLERANCE[precision]:
        raise ModelError(
            f"the {precision} graph of {source} is off by {error:.2g} nats a token,"
            f" past the limit of {TOLERANCE[precision]}"
        )
    return spec
