"""An export fails unless its graph matches the stock model, so to export is to be checked."""

import json

import numpy as np
import pytest
import torch
import transformers

from delayed_fusion import ModelError, Options, hub
from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.search.ctc.spec import CtcSpec
from delayed_fusion_export import encoder
from delayed_fusion_export.defaults import tuned_defaults
from delayed_fusion_export.extractors import load_extractor
from tests import tiny
from tests.helpers import CLIPS


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        ("hubert", "fp32"),
        ("wavlm", "int8"),
        ("wav2vec2-bert", "fp32"),
        ("wav2vec2-conformer", "fp32"),
    ],
)
def test_other_checkpoints_export_and_match_torch(kind, precision, tmp_path):
    source = str(tiny.save_wav2vec2(tmp_path, kind))
    spec = encoder.export_encoder(source, precision, tmp_path / "model.onnx")
    inputs = load_extractor(source).stock_inputs(CLIPS[0])
    expected = transformers.AutoModelForCTC.from_pretrained(source)(**inputs).logits[0].softmax(-1)
    ours = np.exp(Encoder(tmp_path / "model.onnx")(*spec.padded_features(CLIPS[0])))
    assert np.abs(ours - expected.detach().numpy()).sum(axis=1).mean() < {"fp32": 1e-3}.get(
        precision, 0.1
    )
    assert len(ours) * spec.frame_seconds == pytest.approx(len(CLIPS[0]) / 16000, abs=0.2)
    # It has as many labels as wav2vec2-base, but not that model's tuned options.
    assert tuned_defaults(CtcSpec(acoustic=spec), has_llm=True) == Options()


def test_granite_in_fp16_gives_the_same_frames_padded_and_batched(tmp_path):
    spec = encoder.export_encoder(str(tiny.save_granite(tmp_path)), "fp16", tmp_path / "model.onnx")
    graph = Encoder(tmp_path / "model.onnx")
    rows = [spec.features(CLIPS[0][:samples]) for samples in (100_000, 20_801, 3200)]
    junk = np.random.default_rng(0).normal(0, 9, (3, 400, 320)).astype(np.float32)
    for padded, features in zip(junk, rows, strict=True):
        padded[: len(features)] = features
    log_probs, frames = graph.run(junk, np.array([[len(r)] for r in rows], np.int32))
    for features, batched, (count,) in zip(rows, log_probs, frames, strict=True):
        assert np.allclose(batched[:count], graph(features, len(features)), atol=0.02)


@pytest.mark.parametrize("samples", [47_840, 30_001])
def test_granites_features_equal_those_of_a_torch_spectrogram(samples, tmp_path):
    """The steps of its extractor, which needs torchaudio."""
    hops = (samples // 160 + 1) // 2 * 2
    clip = torch.from_numpy(np.pad(CLIPS[0][:samples], (0, max(0, (hops - 1) * 160 + 1 - samples))))
    power = torch.stft(clip, 512, 160, 400, torch.hann_window(400), return_complex=True).abs() ** 2
    corners = 700 * (10 ** torch.linspace(0, np.log10(1 + 8000 / 700), 82) - 1)
    hertz = np.linspace(0, 8000, 257)
    bank = np.array([np.interp(hertz, corners[i : i + 3], [0, 1, 0]) for i in range(80)])
    bands = np.log10(np.maximum(bank @ power.numpy()[:, :hops], 1e-10))
    bands = np.maximum(bands, bands.max() - 8) / 4 + 1
    deltas = np.gradient(np.pad(bands, ((0, 0), (1, 1)), "edge"), axis=1)[:, 1:-1]
    ours = load_extractor(str(tiny.save_granite(tmp_path))).features(CLIPS[0][:samples])
    assert np.allclose(ours, np.vstack([bands, deltas]).T.reshape(-1, 320), atol=1e-3)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"model_type": "bert"}, "'bert', which is not a CTC model"),
        ("config.json", {"architectures": ["Wav2Vec2ForPreTraining"]}, "has no CTC head"),
        ("preprocessor_config.json", {"sampling_rate": 8000}, "takes 8000 Hz"),
        ("preprocessor_config.json", {"feature_extractor_type": "Odd"}, "the features of Odd"),
    ],
)
def test_what_cannot_work_is_refused_before_its_weights_are_read(file, change, cause, tmp_path):
    (tiny.save_wav2vec2(tmp_path) / "model.safetensors").unlink()
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | change))
    with pytest.raises(ModelError, match=cause):
        encoder.export_encoder(str(tmp_path), "fp32", tmp_path / "model.onnx")


def test_a_revision_is_pinned_after_an_at_sign(tmp_path):
    assert hub.locate("org/model@947f59a") == ("org/model", "947f59a")
    (folder := tmp_path / "me@work").mkdir()
    assert hub.locate(folder) == (str(folder), "main")
