"""An export fails unless its graph matches the stock model, so to export is to be checked."""

import json

import numpy as np
import onnx
import pytest
import torch
import transformers

from delayed_fusion import ModelError, Options, hub
from delayed_fusion.acoustic.encoder import GraphEncoder, onnx_graph
from delayed_fusion.acoustic.extractors import load_extractor
from delayed_fusion.search.ctc.spec import CtcSpec
from delayed_fusion_export import encoder
from delayed_fusion_export.defaults import tuned_defaults
from tests import tiny
from tests.export.helpers import batched_and_alone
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
    ours = np.exp(*GraphEncoder(onnx_graph(tmp_path / "model.onnx"))([spec.features_of(CLIPS[0])]))
    assert np.abs(ours - expected.detach().numpy()).sum(axis=1).mean() < {"fp32": 1e-3}.get(
        precision, 0.1
    )
    assert len(ours) * spec.frame_seconds == pytest.approx(len(CLIPS[0]) / 16000, abs=0.2)
    # It has as many labels as wav2vec2-base, but not that model's tuned options.
    assert tuned_defaults(CtcSpec(acoustic=spec), has_llm=True) == Options()


def test_granite_in_fp16_gives_the_same_frames_padded_and_batched(tmp_path):
    encoder.export_encoder(str(tiny.save_granite(tmp_path)), "fp16", tmp_path / "model.onnx")
    for batched, alone in batched_and_alone(onnx_graph(tmp_path / "model.onnx")):
        assert np.allclose(batched[:, 0], alone[:, 0], atol=0.05)
        assert (batched[:, 1, 0] == alone[:, 1, 0]).mean() > 0.95
    operators = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert "TopK" in operators and operators.isdisjoint({"If", "Xor"})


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
    extractor = load_extractor(str(tiny.save_granite(tmp_path)))
    (ours,) = extractor.stock_inputs(CLIPS[0][:samples])["input_features"]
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
