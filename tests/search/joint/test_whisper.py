"""Whisper and wav2vec2, in this process."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
import transformers

from delayed_fusion import ModelError, Options, Recognizer, RequestError
from delayed_fusion.acoustic.encoder import GraphEncoder, onnx_graph
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.repository.loading import load_encoder
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.joint.attention import LABELS_FILE, OnnxDecoder
from delayed_fusion.search.joint.search import JointSearch
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_export.attention import DECODER_FILE, ENCODER_FILE, export_attention
from tests.helpers import (
    CLIPS,
    ROOT,
    SMALL_ASR,
    SMALL_ATTENTION,
    TEXTS,
    errors,
    run,
    silence,
    with_language,
)


@pytest.fixture(scope="module")
def joint(joint_repository):
    return Recognizer(joint_repository)


@pytest.fixture(scope="module")
def exact(repository, tmp_path_factory):
    """The attention model's graphs in fp32."""
    folder, vocabulary = (
        tmp_path_factory.mktemp("fp32"),
        Manifest.read(repository).model.vocabulary,
    )
    spec = export_attention(SMALL_ATTENTION, "en", vocabulary, "fp32", folder)
    encoder = GraphEncoder(onnx_graph(folder / ENCODER_FILE))
    decoder = OnnxDecoder(folder / DECODER_FILE, spec, vocabulary)
    yield folder, decoder, lambda clip: encoder([spec.encoder_input(clip)])[0][0]
    shutil.rmtree(folder)


def test_attention_alone_at_beam_1_is_transformers_greedy_decoding(exact, recognizer):
    folder, decoder, encode = exact
    model = transformers.WhisperForConditionalGeneration.from_pretrained(SMALL_ATTENTION)
    processor = transformers.AutoProcessor.from_pretrained(SMALL_ATTENTION)
    allowed = set(json.loads((folder / DECODER_FILE).with_name(LABELS_FILE).read_text())[1:])
    texts = processor.tokenizer.batch_decode([[i] for i in range(model.config.vocab_size)])
    end = processor.tokenizer.eos_token_id
    barred = [i for i, text in enumerate(texts) if text not in allowed and i != end]
    rules = {"suppress_tokens": barred, "begin_suppress_tokens": None, "language": "en"}

    spec = recognizer.manifest.model.acoustic
    ctc = load_encoder(recognizer.repository, recognizer.manifest, "encoder")
    options = Options(ctc_weight=0, fusion="none", beam=1, punctuate=True)
    for clip in CLIPS:
        features = processor(clip, sampling_rate=16000, return_tensors="pt").input_features
        with torch.no_grad():
            stock = processor.batch_decode(
                model.generate(features, **rules), skip_special_tokens=True
            )
        search = JointSearch(spec.vocabulary, decoder, *with_language(options))
        drive_one(search.decode(*ctc([spec.encoder_input(clip)]), encode(clip)), None)
        assert " ".join(word.word for word in search.take_final().words) == stock[0].strip()


def test_the_cache_follows_a_beam_that_is_reordered(exact):
    _, decoder, encode = exact
    memory, random = encode(CLIPS[1]), np.random.default_rng(0)
    scorer, paths = decoder.open(memory), [[]]
    proposals = scorer.start()
    for _ in range(12):
        parents = random.integers(len(paths), size=random.integers(1, 9))
        labels = proposals.labels[parents, random.integers(1, 4, len(parents))]
        paths = [[*paths[parent], label] for parent, label in zip(parents, labels, strict=True)]
        proposals = scorer.advance(parents, labels)
    for path, log_probs in zip(paths, proposals.log_probs, strict=True):
        (alone := decoder.open(memory)).start()
        answers = [alone.advance(np.array([0]), np.array([label])) for label in path]
        assert log_probs == pytest.approx(answers[-1].log_probs[0], abs=1e-3)


@pytest.mark.parametrize("weight", [{}, {"ctc_weight": 0}])
def test_silence_and_noise_give_no_words(joint, weight):
    white = np.random.default_rng(0).normal(size=160_000).astype(np.float32)
    hum = np.sin(np.arange(160_000, dtype=np.float32) / 50)
    bursts = white * (np.arange(160_000) // 8000 % 3 == 0)
    for samples in (silence(40), silence(0.5), white / 1e3, white / 4, hum / 4, bursts / 10):
        assert joint.transcribe(samples.astype(np.float32), Options(**weight)).words == ()


def test_beeps_give_no_words(joint):
    seconds = np.arange(320_000) / 16000
    beeps = (0.3 * np.sin(seconds * 6283) * (seconds % 1 < 0.3)).astype(np.float32)
    assert not joint.transcribe(beeps, Options(ctc_weight=1)).words
    assert not joint.transcribe(beeps).words


def test_any_level_gives_the_same_words(joint):
    texts = {joint.transcribe(CLIPS[1] * np.float32(gain)).text for gain in (1e-4, 1, 32768)}
    assert len(texts) == 1
    assert errors(TEXTS[1], texts.pop()) <= 2


def test_a_ctc_weight_of_1_is_the_ctc_search(joint, recognizer):
    options = Options(ctc_weight=1, hotwords=["Ill-Disposed"]).over(recognizer.manifest.tuned)
    assert (
        joint.transcribe(CLIPS[1], options).words == recognizer.transcribe(CLIPS[1], options).words
    )


@pytest.mark.parametrize(
    "option", [{"hotwords": ["a"]}, {"hotword_weight": 2}, {"nlm_weight": 1}, {"nlm_bonus": 1}]
)
def test_an_option_that_cannot_be_honoured_is_refused(joint, option):
    with pytest.raises(RequestError, match=f"'{next(iter(option))}' does not work in joint"):
        joint.transcribe(CLIPS[1], Options(**option))


def test_joint_decoding_needs_an_attention_model(recognizer):
    with pytest.raises(RequestError, match=r"'ctc_weight' needs .* --attention"):
        recognizer.transcribe(CLIPS[1], Options(ctc_weight=0.5))


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"language": "de"}, "--language needs --attention"),
        ({"attention": SMALL_ATTENTION, "nlm": "nlm.npz"}, "--nlm does not work"),
        (
            {"attention": SMALL_ATTENTION, "language": "english"},
            "no --language 'english'; known: af",
        ),
        ({"attention": SMALL_ASR}, "supported: whisper"),
    ],
)
def test_a_bad_recipe_is_refused(recipe, message):
    with pytest.raises((ModelError, RequestError), match=message):
        cached_export(Recipe(asr=SMALL_ASR, **recipe))


def test_the_graphs_for_cuda_pass_their_check(recognizer, tmp_path):
    vocabulary = recognizer.manifest.model.vocabulary
    export_attention(SMALL_ATTENTION, "en", vocabulary, "fp16", tmp_path)
    graph = onnx.load(tmp_path / ENCODER_FILE, load_external_data=False).graph
    assert onnx.TensorProto.FLOAT16 in {weight.data_type for weight in graph.initializer}


def test_evaluate_and_tune(joint_repository, tmp_path):
    row = {"audio_filepath": str(ROOT / "samples/austen-0880.flac"), "text": TEXTS[1]}
    (manifest := tmp_path / "dev.jsonl").write_text(json.dumps(row))
    settings, source = tmp_path / "settings.json", [manifest, "--repository", joint_repository]
    tuned = run("tune", *source, "--output", settings, "--fusion", "none")
    assert tuned.returncode == 0, tuned.stderr
    assert (
        len(
            {
                json.loads(line.partition("with")[2])["ctc_weight"]
                for line in tuned.stderr.splitlines()
            }
        )
        > 2
    )
    assert 0 < json.loads(settings.read_text())["ctc_weight"] < 1
    report = json.loads(run("evaluate", *source, "--settings", settings, "--format", "json").stdout)
    assert [system["name"] for system in report["systems"]] == ["greedy", "default"]
    assert all(system["wer"] < 30 for system in report["systems"])
