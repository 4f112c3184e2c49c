"""Exports an attention model to ONNX, and checks its two graphs against the original."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from transformers import AutoConfig, AutoModelForSpeechSeq2Seq, AutoProcessor

from delayed_fusion.acoustic.encoder import GraphEncoder, onnx_graph
from delayed_fusion.acoustic.extractors import triangles
from delayed_fusion.acoustic.features import WhisperMel
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.hub import load_weights, loading, pretrained
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.repository.layout import GRAPH, SEARCH, encoder_folder
from delayed_fusion.search.joint.attention import LABELS_FILE, OnnxDecoder
from delayed_fusion.search.joint.labels import spellable
from delayed_fusion.search.joint.spec import ATTENTION_ENCODER, DECODER_GRAPH, AttentionSpec
from delayed_fusion.windowing.segments import SEGMENT_SECONDS
from delayed_fusion_export.check import check_clips, check_distance
from delayed_fusion_export.quantize import HalfLinear, TokenInt8Linear, quantize
from delayed_fusion_export.trace import save, trace
from delayed_fusion_export.whisper import WhisperEncoder, WhisperStep

ENCODER_FILE, DECODER_FILE = encoder_folder(ATTENTION_ENCODER) / GRAPH, SEARCH / DECODER_GRAPH
_CHECKED_LABELS = 16


@torch.no_grad()
def export_attention(
    source: str, language: str, vocabulary: Vocabulary, precision: str, folder: Path
) -> AttentionSpec:
    """The graphs go where they would in a repository at `folder`."""
    with loading("attention model", source):
        config = pretrained(AutoConfig, source)
        if config.model_type != "whisper":
            raise ValueError(f"its type is {config.model_type!r}; supported: whisper")
        model = load_weights(AutoModelForSpeechSeq2Seq, source, torch.float32)
        processor = pretrained(AutoProcessor, source)
        extractor, prompt = processor.feature_extractor, _prompt(model.generation_config, language)
        if extractor.sampling_rate != SAMPLE_RATE or extractor.chunk_length < SEGMENT_SECONDS[1]:
            raise ValueError(
                f"it does not take {SEGMENT_SECONDS[1]} s of audio at {SAMPLE_RATE} Hz"
            )
    tokens = _tokens(processor.tokenizer, model.generation_config, vocabulary)
    spec = AttentionSpec(
        features=WhisperMel(
            fft_samples=extractor.n_fft,
            hop_samples=extractor.hop_length,
            filters=triangles(extractor.mel_filters.T),
        ),
        rows=extractor.nb_max_frames,
        width=config.d_model,
        layers=config.decoder_layers,
        prompt=list(range(len(tokens), len(tokens) + len(prompt))),
        max_labels=config.max_target_positions - len(prompt),
    )
    expected = _stock_posteriors(model, extractor, prompt, list(tokens))

    encoder, step = WhisperEncoder(model.model.encoder), WhisperStep(model, list(tokens), prompt)
    if precision != "fp32":  # The decoder runs on the CPU, wherever the encoder does.
        quantize(encoder, HalfLinear if precision == "fp16" else TokenInt8Linear)
        quantize(step, TokenInt8Linear)
    for place in (ENCODER_FILE, DECODER_FILE):
        (folder / place).parent.mkdir(parents=True)
    save(_trace_encoder(encoder, spec, source), folder / ENCODER_FILE)
    save(_trace_step(step, spec, source), folder / DECODER_FILE)
    (folder / DECODER_FILE).with_name(LABELS_FILE).write_text(json.dumps(list(tokens.values())))

    distance = _distance(folder, spec, vocabulary, expected)
    check_distance(
        distance, precision.replace("fp16", "int8"), f"the {precision} graph of {source}"
    )
    return spec


def _prompt(settings: Any, language: str) -> list[int]:
    """It asks for a transcript with no timestamps."""
    multilingual = getattr(settings, "is_multilingual", False)
    known = settings.lang_to_id if multilingual else ["<|en|>"]
    if (name := f"<|{language}|>") not in known:
        codes = ", ".join(sorted(code.strip("<|>") for code in known))
        raise ValueError(f"it has no --language {language!r}; known: {codes}")
    task = [settings.lang_to_id[name], settings.task_to_id["transcribe"]] if multilingual else []
    return [settings.decoder_start_token_id, *task, settings.no_timestamps_token_id]


def _tokens(tokenizer: Any, settings: Any, vocabulary: Vocabulary) -> dict[int, str]:
    """The text of each token that the decoder may write: the end, and what CTC can spell."""
    barred = {*tokenizer.added_tokens_decoder, *(settings.suppress_tokens or ())}
    ids = [token for token in range(len(tokenizer)) if token not in barred]
    texts = tokenizer.backend_tokenizer.decode_batch([[token] for token in ids])
    rows = zip(ids, texts, spellable(texts, vocabulary), strict=True)
    return {tokenizer.eos_token_id: "", **{token: text for token, text, known in rows if known}}


def _trace_encoder(encoder: WhisperEncoder, spec: AttentionSpec, source: str) -> ir.Model:
    inputs = {
        "FEATURES": (torch.zeros(2, 3, 20, spec.features.width), (0, 1, 2)),
        "LENGTH": (torch.full((2, 1), 3, dtype=torch.int32), (0,)),
    }
    traced = trace(encoder, inputs, ["MEMORY", "FRAMES"], f"the encoder of {source}")
    (features, lengths), (memory, frames) = traced.graph.inputs, traced.graph.outputs
    features.shape = ir.Shape(["batch", "segments", "rows", spec.features.width])
    memory.shape = ir.Shape(["batch", "memories", "frames", spec.width])
    lengths.shape = frames.shape = ir.Shape(["batch", 1])
    return traced


def _trace_step(step: WhisperStep, spec: AttentionSpec, source: str) -> ir.Model:
    inputs = {
        "labels": (torch.zeros(3, dtype=torch.int64), (0,)),
        "mask": (torch.ones(3, 8, dtype=torch.bool), (0, 1)),
        "pool": (torch.zeros(5, 2 * spec.layers, spec.width), (0,)),
        "memory": (torch.zeros(7, spec.width), (0,)),
    }
    return trace(step, inputs, ["proposed", "log_probs", "rows"], f"the decoder of {source}")


def _stock_posteriors(
    model: Any, extractor: Any, prompt: list[int], tokens: list[int]
) -> list[Floats]:
    """At each step of greedy decoding, over `tokens`."""
    inputs = extractor(check_clips()[0], sampling_rate=SAMPLE_RATE, return_tensors="pt")
    memory, ids, steps = model.model.encoder(inputs.input_features), list(prompt), []
    for _ in range(_CHECKED_LABELS):
        logits = model(encoder_outputs=memory, decoder_input_ids=torch.tensor([ids])).logits
        steps.append(logits[0, -1, tokens].softmax(dim=0).numpy())
        ids.append(tokens[steps[-1].argmax()])
    return steps


def _distance(
    folder: Path, spec: AttentionSpec, vocabulary: Vocabulary, expected: list[Floats]
) -> float:
    """The mean total variation over the proposals, along the original's best labels."""
    clip, encoder = check_clips()[0], GraphEncoder(onnx_graph(folder / ENCODER_FILE))
    ((memory,),) = encoder([spec.encoder_input(clip)])
    scorer = OnnxDecoder(folder / DECODER_FILE, spec, vocabulary).open(memory)
    (labels, log_probs), total = scorer.start(), 0.0
    for posteriors in expected:
        total += np.abs(np.exp(log_probs) - posteriors[labels]).sum() / 2
        labels, log_probs = scorer.advance(np.array([0]), posteriors.argmax(keepdims=True))
    return total / len(expected)
