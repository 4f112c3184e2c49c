"""The torch backend, with tiny checkpoints. The tests on CUDA download nothing."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from rapidfuzz.distance import Levenshtein

from delayed_fusion import Options, Recognizer
from delayed_fusion.acoustic.extractors import load_extractor
from delayed_fusion.repository.loading import load_encoder
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, export
from delayed_fusion_export.check import TOLERANCE, distance_on
from tests import tiny
from tests.helpers import CLIPS

SPEECH = np.concatenate(CLIPS * 2)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def export_tiny(tmp_path, monkeypatch):
    def make(save, device, **settings):
        (asr := tmp_path / "asr").mkdir()
        recipe = Recipe(asr=str(save(asr)), backend="torch", device=device, **settings)
        return export(tmp_path / "export", recipe, Options(beam=2, margin=1)), str(asr)

    monkeypatch.setenv("DELAYED_FUSION_CACHE", str(tmp_path / "cache"))
    return make


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("save", [tiny.save_granite, tiny.save_parakeet, tiny.save_wav2vec2])
def test_each_window_of_any_batch_matches_the_stock_model(save, device, export_tiny):
    repository, asr = export_tiny(save, device, llm="none", batch_seconds=80)
    manifest, extractor = Manifest.read(repository), load_extractor(asr)
    spec, batching = manifest.model.acoustic, manifest.batching("encoder")
    encoder = load_encoder(repository, manifest, "encoder")
    stock = transformers.AutoModelForCTC.from_pretrained(asr).eval()

    def check(lengths):
        clips = [SPEECH[1000 * n :][:length] for n, length in enumerate(lengths)]
        clips = clips[: batching.limit(max(lengths))]
        outputs = encoder([spec.features_of(clip) for clip in clips])
        for clip, output in zip(clips, outputs, strict=True):
            with torch.no_grad():
                expected = stock(**extractor.stock_inputs(clip)).logits[0].softmax(-1).numpy()
            distance = distance_on(clip, partial(lambda o, _: [o], output), spec, expected)
            assert distance < TOLERANCE[manifest.precision]

    batches = [[640_000, 20_801], [3200], [50_000, 3360, 47_840, 30_001, 9000], [165_000] * 3]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, batches * 2))


@pytest.mark.parametrize("device", DEVICES)
def test_a_server_of_several_processes_agrees_with_this_process(device, export_tiny, tmp_path):
    (llm := tmp_path / "llm").mkdir()
    sizes = {"frontend_instances": 2, "search_instances": 2, "cache_megabytes": 16}
    llm = str(tiny.save_llm("llama", "bytes", llm))
    repository, _ = export_tiny(tiny.save_granite, device, llm=llm, batch_seconds=160, **sizes)
    audios = [*CLIPS * 3, SPEECH]
    with (
        Recognizer(repository) as local,
        Server(repository) as server,
        Client(server.url) as client,
    ):
        for options in (Options(fusion="shortest"), Options(stream=True)):
            ours, theirs = (list(e.transcribe_many(audios, options)) for e in (local, client))
            # Random weights leave many near ties, which half precision may round either way.
            texts = ["".join(result.text for result in results) for results in (ours, theirs)]
            assert len(texts[0]) > 100
            assert Levenshtein.normalized_distance(*texts) <= (0.1 if device == "cuda" else 0.005)
            assert all(any(result.stats.llm_calls for result in r) for r in (ours, theirs))
        metrics = server.metrics()
    assert metrics["windows_total"] > 1.5 * metrics["encoder_batches_total"]
    assert metrics["live_streams"] == 0
