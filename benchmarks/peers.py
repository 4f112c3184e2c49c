"""Other recognisers and CTC decoders. `requirements.txt` beside this file installs them."""

import io
import logging
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from delayed_fusion import Vocabulary
from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.acoustic.extractors import load_extractor
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.hub import load_labels
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.repository.loading import load_encoder
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.ctc.spec import ENCODER
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_export.store import cached, identity

Decode = Callable[[Floats], str]
FEATURES = "input_features"
# Beam, margin in nats, the n-gram's weight and its bonus. Chosen on dev-other, for Parakeet.
SETTINGS = {"pyctcdecode": (10, 6.0, 0.15, 0.0), "flashlight": (10, 6.0, 0.3, 0.0)}


def transformers_greedy(dtype: str, asr: str, _text: Path | None = None) -> Decode:
    import torch
    from transformers import AutoModelForCTC

    model = AutoModelForCTC.from_pretrained(asr, dtype=dtype)

    @torch.inference_mode()
    def logits(inputs: dict) -> object:
        cast = {
            name: x.to(model.dtype) if x.is_floating_point() else x for name, x in inputs.items()
        }
        return model(**cast).logits

    return _greedy(asr, logits)


def onnxruntime_greedy(asr: str, _text: Path) -> Decode:
    """torch's export of the stock model, in int8 by ONNX Runtime's own tool."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    def fill(folder: Path) -> None:
        quantize_dynamic(_stock_onnx(asr), folder / "model.onnx", ["MatMul"], per_channel=True)

    session = onnxruntime.InferenceSession(cached("peer", ["int8", asr], fill) / "model.onnx")
    return _greedy(asr, lambda inputs: session.run(None, {FEATURES: inputs[FEATURES].numpy()})[0])


def openvino_greedy(int8: bool, asr: str, _text: Path) -> Decode:
    """The same export, at OpenVINO's choice of precision, or with int8 weights from NNCF."""
    sys.modules["openvino_telemetry"] = None  # Both libraries then report nothing to their maker.
    import nncf
    import openvino

    def fill(folder: Path) -> None:
        model = openvino.convert_model(_stock_onnx(asr))
        openvino.save_model(nncf.compress_weights(model) if int8 else model, folder / "model.xml")

    graph = cached("peer", ["openvino", asr, "int8 weights" * int8], fill) / "model.xml"
    compiled = openvino.compile_model(graph, "CPU", {"ENABLE_HYPER_THREADING": True})
    return _greedy(asr, lambda inputs: compiled(inputs[FEATURES].numpy())[0])


def _greedy(asr: str, logits: Callable[[dict], Any]) -> Decode:
    """Granite's own extractor needs torchaudio, so that model gets our equal features."""
    extractor, vocabulary = load_extractor(asr), Vocabulary(*load_labels(asr)[1:])
    return lambda clip: _collapse(
        vocabulary, logits(extractor.stock_inputs(clip))[0].argmax(-1).tolist()
    )


def _stock_onnx(asr: str) -> Path:
    import torch
    from transformers import AutoModelForCTC

    def fill(folder: Path) -> None:
        stock = AutoModelForCTC.from_pretrained(asr, dtype="float32", attn_implementation="eager")
        example = load_extractor(asr).stock_inputs(np.ones(20 * SAMPLE_RATE, np.float32))[FEATURES]
        any_length = {1: torch.export.Dim.AUTO}
        torch.onnx.export(stock, (example,), folder / "model.onnx", dynamic_shapes=[any_length])

    return cached("peer", ["onnx", asr], fill) / "model.onnx"


def transformers_whisper(source: str) -> Decode:
    """Greedy, in fp32."""
    from transformers import pipeline

    recognize = pipeline("automatic-speech-recognition", source, device="cpu")
    settings = {"language": "en", "num_beams": 1}
    return lambda clip: recognize(
        clip, generate_kwargs=dict(settings), return_timestamps=len(clip) > 30 * 16000
    )["text"]


def faster_whisper_small(_asr: str, _text: Path) -> Decode:
    """In int8 with a beam of 1, its fastest setting."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    converter = TransformersConverter("openai/whisper-small", copy_files=["tokenizer.json"])
    folder = cached("peer", "whisper", lambda to: converter.convert(to, None, "int8", force=True))
    model = WhisperModel(str(folder), device="cpu", compute_type="int8", cpu_threads=2)
    settings = {"language": "en", "beam_size": 1, "without_timestamps": True}
    return lambda clip: "".join(part.text for part in model.transcribe(clip, **settings)[0])


def pyctcdecode(vocabulary: Vocabulary, asr: str, text: Path | None, *given: float) -> Decode:
    """With `text`, a word trigram."""
    from pyctcdecode import build_ctcdecoder

    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    beam, margin, alpha, beta = given or SETTINGS["pyctcdecode"]
    mark = "▁" if sum(vocabulary.starts_word) > 1 else " "
    pairs = zip(vocabulary.starts_word, vocabulary.spelling, strict=True)
    labels = [mark * starts + piece or chr(0xE000 + i) for i, (starts, piece) in enumerate(pairs)]
    labels[vocabulary.blank] = ""
    model = text and str(_ngram(asr, text, words=True))
    decoder = build_ctcdecoder(labels, model, alpha=alpha, beta=beta, unk_score_offset=-1)
    return partial(decoder.decode, beam_width=beam, beam_prune_logp=-margin, token_min_logp=-margin)


def flashlight(vocabulary: Vocabulary, asr: str, text: Path | None, *given: float) -> Decode:
    """Its lexicon-free decoder. With `text`, an n-gram over the CTC model's labels."""
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    beam, margin, weight, bonus = given or SETTINGS["flashlight"]
    lm = fl.ZeroLM()
    if text:
        names = Dictionary([f"l{label}" for label in range(len(vocabulary))])
        lm = KenLM(str(_ngram(asr, text, words=False)), names)
    options = fl.LexiconFreeDecoderOptions(
        beam, min(beam, 8), margin, weight, bonus, True, fl.CriterionType.CTC
    )
    silence = vocabulary.starts_word.index(True) if len(vocabulary) < 100 else vocabulary.blank
    decoder = fl.LexiconFreeDecoder(options, lm, silence, vocabulary.blank, [])

    def decode(log_probs: Floats) -> str:
        found = decoder.decode(log_probs.ctypes.data, *log_probs.shape)
        return _collapse(vocabulary, max(found, key=lambda result: result.score).tokens)

    return decode


def behind_our_encoder(decoder: Callable, use_text: bool, asr: str, text: Path) -> Decode:
    """A decoder has no encoder of its own, so it gets our int8 graph in plain ONNX Runtime."""
    spec, encoder = _encoder(asr)
    decode = decoder(spec.vocabulary, asr, text if use_text else None)
    size = len(spec.labels)
    return lambda clip: decode(Frames.of(*encoder([spec.encoder_input(clip)])).dense(size))


@cache
def _encoder(asr: str) -> tuple[AcousticSpec, Encoder]:
    manifest = Manifest.read(repository := cached_export(Recipe(asr=asr)))
    return manifest.model.acoustic, load_encoder(repository, manifest, ENCODER)


def _collapse(vocabulary: Vocabulary, path: list[int]) -> str:
    return vocabulary.spell([label for label, _ in groupby(path)])


def _ngram(asr: str, text: Path, words: bool) -> Path:
    from arpabo import ArpaBoLM

    from delayed_fusion_export.nlm_training import as_labels

    def fill(folder: Path) -> None:
        vocabulary, rows = as_labels(text.read_text().splitlines(), asr)
        spell = vocabulary.spell if words else lambda row: " ".join(f"l{label}" for label in row)
        order = 3 if words or len(vocabulary) > 100 else 6
        model = ArpaBoLM(max_order=order)
        model.read_corpus(io.StringIO("\n".join(map(spell, rows))))
        model.compute()
        model.write(arpa := io.StringIO())
        # KenLM takes no header before the counts, and wants tabs around each n-gram.
        body = "".join(arpa.getvalue().partition("\\data\\")[1:])
        entry = re.compile(r"^(-?[\d.]+)\s(.+?)(\s-?[\d.]+)? *$", re.MULTILINE)
        body = entry.sub(lambda m: "\t".join(g.strip() for g in m.groups() if g), body)
        body = re.sub(r"ngram 1=(\d+)", lambda m: f"ngram 1={int(m[1]) + 1}", body)
        (folder / "model.arpa").write_text(body.replace("1-grams:\n", "1-grams:\n-6\t<unk>\n"))

    return cached("peer", [asr, identity(str(text)), words], fill) / "model.arpa"


PEERS: dict[str, Callable[[str, Path], Decode]] = {
    "transformers-bf16": partial(transformers_greedy, "bfloat16"),
    "transformers-fp32": partial(transformers_greedy, "float32"),
    "onnxruntime-int8": onnxruntime_greedy,
    "openvino": partial(openvino_greedy, False),
    "openvino-int8": partial(openvino_greedy, True),
    "pyctcdecode": partial(behind_our_encoder, pyctcdecode, False),
    "pyctcdecode-ngram": partial(behind_our_encoder, pyctcdecode, True),
    "flashlight": partial(behind_our_encoder, flashlight, False),
    "flashlight-ngram": partial(behind_our_encoder, flashlight, True),
    "faster-whisper-small": faster_whisper_small,
}
