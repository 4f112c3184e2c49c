import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from delayed_fusion import ModelError, Options, Recognizer
from delayed_fusion.acoustic.encoder import onnx_graph
from delayed_fusion.acoustic.extractors import load_extractor, triangles
from delayed_fusion.acoustic.features import LogMel
from delayed_fusion.llm.request import ScoreRequest
from delayed_fusion.repository.layout import MANIFEST
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, build, cached_export, encoder, export
from tests import tiny
from tests.export.helpers import ENCODER_GRAPH, batched_and_alone, checked_configs
from tests.helpers import CLIPS


@pytest.fixture(scope="module", autouse=True)
def own_cache(tiny_cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELAYED_FUSION_CACHE", str(tiny_cache))
        yield


@pytest.fixture(scope="module")
def recipe(tiny_recipe):
    return tiny_recipe


@pytest.fixture(scope="module")
def exported(recipe, tmp_path_factory):
    """Moved after the export, to a path that needs quoting."""
    first = export(tmp_path_factory.mktemp("export"), recipe, Options(beam=3, margin=1))
    return first.rename(first.with_name('a "moved" répertoire'))


def test_features_equal_those_of_transformers_in_the_graph_and_for_older_exports(recipe):
    stock = transformers.ParakeetFeatureExtractor()
    expected = stock(CLIPS[1], sampling_rate=16000, return_tensors="np")
    sizes = {"fft_samples": 512, "window_samples": 400, "hop_samples": 160}
    older = LogMel(**sizes, preemphasis=0.97, filters=triangles(stock.mel_filters))
    inputs = torch.from_numpy(CLIPS[1])[None], torch.tensor([len(CLIPS[1])])
    for ours in (load_extractor(recipe.asr).spectra(*inputs)[0][0], older(CLIPS[1])):
        assert len(ours) == expected["attention_mask"].sum()
        assert np.allclose(ours, expected["input_features"][0, : len(ours)], atol=1e-3)


def test_padding_and_batching_change_nothing(exported):
    graph = onnx_graph(exported / ENCODER_GRAPH)
    for batched, alone in batched_and_alone(graph):
        assert np.allclose(batched, alone, atol=1e-3)


def test_the_llm_graph_equals_the_stock_model(exported):
    score, ids = Recognizer(exported).llm.score, [1, *range(10, 22)]
    expected = (
        -tiny.llm("mistral")(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item() * 12
    )
    score([ScoreRequest([1], [ids[1:7]])])
    assert score([ScoreRequest([1], [ids[1:]])])[0].log_probs[0] == pytest.approx(
        expected, abs=1e-3
    )


def test_the_configs_parse_and_match_the_graph(exported):
    configs = checked_configs(exported)
    assert len(configs) == 9
    assert configs["encoder"].backend == "onnxruntime"


def test_a_moved_export_serves_padded_batches(exported):
    clips = [CLIPS[1], CLIPS[3], CLIPS[1][:40_000], CLIPS[0]] * 2
    local = Recognizer(exported)
    assert local.manifest.defaults.beam == 3
    expected = [local.transcribe(clip).text for clip in clips]
    assert all(expected)
    with Server(exported) as server, Client(server.url) as client:
        assert [result.text for result in client.transcribe_many(clips)] == expected


def test_the_operators_beam_and_margin_hold_for_an_nbest_list(exported, recipe):
    chosen = Manifest.read(exported).resolve(Options(nbest=20))
    tuned = Manifest.read(cached_export(recipe)).resolve(Options(nbest=20))
    assert (chosen.beam, chosen.margin, tuned.beam, tuned.margin) == (3, 1, 40, 8)


def test_with_no_llm_none_is_loaded(recipe):
    repository = cached_export(recipe.model_copy(update={"llm": "none"}))
    assert not (repository / "llm").exists()
    with Server(repository) as server, Client(server.url) as client:
        found = client.transcribe(CLIPS[1])
        assert found.text == Recognizer(repository).transcribe(CLIPS[1]).text
        assert found.stats.llm_calls == 0
        (refusal,) = client.transcribe_many([CLIPS[1]], Options(fusion="shortest"))
        assert "needs an LLM" in str(refusal)


def test_a_second_export_comes_from_the_cache(recipe, exported, monkeypatch):
    monkeypatch.delattr(encoder, "export_encoder")
    assert cached_export(recipe) == cached_export(recipe)


def test_an_interrupted_export_leaves_nothing(recipe, exported, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(build.shutil, "copytree", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path / "repository", recipe)
    assert not list(tmp_path.iterdir())


def test_a_graph_that_differs_from_its_model_is_refused(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "quantize", lambda family, *_, **__: family.head.weight.neg_())
    with pytest.raises(ModelError, match="away from the original"):
        encoder.export_encoder(recipe.asr, "int8", tmp_path / "model.onnx")


def test_int8_graphs_pass_their_checks(recipe, tmp_path):
    llm = tiny.save_llm("gpt2", "bytes", tmp_path)
    repository = cached_export(Recipe(asr=recipe.asr, llm=str(llm)))
    assert Recognizer(repository).transcribe(CLIPS[1], Options(margin=1)).stats.llm_calls


def test_a_folder_with_files_is_not_overwritten(recipe, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ModelError, match="not empty"):
        export(tmp_path, recipe)


def test_a_model_of_the_wrong_kind_is_named(recipe):
    with pytest.raises(ModelError, match="its type is 'mistral'"):
        cached_export(Recipe(asr=recipe.llm))


def test_a_newer_format_is_refused(exported, tmp_path):
    fields = json.loads(shutil.copy(exported / MANIFEST, tmp_path / MANIFEST).read_text())
    (tmp_path / MANIFEST).write_text(json.dumps({**fields, "format_version": 99}))
    with pytest.raises(ModelError, match="format version 99"):
        Recognizer(tmp_path)
