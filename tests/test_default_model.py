"""Granite, as users get it."""

import re

import numpy as np
import pytest

from delayed_fusion import Options, Recognizer
from delayed_fusion.audio import read_audio
from delayed_fusion.script import bare
from delayed_fusion_export import cached_export
from delayed_fusion_export.nlm_training import as_labels
from delayed_fusion_export.recipe import DEFAULT_ASR
from tests.helpers import CLIPS, ROOT, TEXTS, errors, silence

DEMO = ROOT / "samples/synthesized-faucet.flac"


@pytest.fixture(scope="module")
def default():
    with Recognizer(cached_export()) as recognizer:
        yield recognizer


@pytest.fixture(params=["default", "recognizer"])
def each(request):
    """Granite, and a model that normalises over its window."""
    return request.getfixturevalue(request.param)


def said(transcript):
    return " ".join(bare(word.word) for word in transcript.words)


def test_it_is_tuned_and_writes_text_that_can_be_handed_on(default):
    assert default.manifest.tuned.beam != Options().beam
    assert default.transcribe(CLIPS[3]).text.startswith("He might even have been made")
    assert errors(TEXTS[3], default.transcribe(CLIPS[3], Options(punctuate=False)).text) <= 1


def test_the_llm_mends_a_word_in_the_demos_clip(default):
    greedy, fused = (default.transcribe(DEMO, o) for o in (Options(fusion="none", beam=1), None))
    assert "the faucet with" in fused.text and "faucet" not in greedy.text


def test_hotwords_are_written_as_typed_and_leave_other_words_alone(default):
    terms = Options(hotwords=["Stillson 14 = wrench", "Plummer", "WITH", "tightener"])
    found = default.transcribe(DEMO, terms).text.replace(",", "")
    assert found == "The plumber tightened the faucet with a Stillson 14."


@pytest.mark.parametrize("live", [False, True])
def test_a_stream_that_starts_in_speech_keeps_its_first_word(default, live):
    trimmed = read_audio(DEMO)[2560:]
    first = default.transcribe(trimmed, Options(fusion="none", beam=1, stream=live)).words[0]
    assert first.word == "The" and first.start < 0.3


def test_the_small_lm_learns_text_in_the_case_that_the_model_writes():
    vocabulary, (labels,) = as_labels(["What brings Zoë in?"], DEFAULT_ASR)
    assert vocabulary.spell(labels) == " What brings Zoë in?"


def test_live_text_has_each_mark_once_and_each_sentence_a_capital(default):
    speech = np.concatenate([CLIPS[1], silence(1.5), CLIPS[3]])
    first, second, rest = re.split("[.?]", "".join(u.text for u in default.stream(speech)))
    assert (first[:6], second[:9], rest) == ("He was", " He might", "")


def test_the_recordings_scale_changes_nothing(each):
    loud, usual, faint = (each.transcribe(CLIPS[1] * gain) for gain in (32768, 1, 2**-12))
    assert loud.words == usual.words == faint.words


def test_speech_40_db_down_between_loud_sentences_is_heard(each):
    found = each.transcribe(np.concatenate([CLIPS[1], CLIPS[2] / 100, CLIPS[3]]))
    assert errors(" ".join(TEXTS[1:]), said(found).replace("-", " ")) <= 3


def test_one_short_soft_word_is_kept(default):
    word = default.transcribe(CLIPS[3]).words[-1]
    alone = CLIPS[3][round((word.start - 0.15) * 16000) :] / 30
    assert "self" in said(default.transcribe(np.pad(alone, 4000)))


@pytest.mark.parametrize("live", [False, True])
def test_bursts_of_noise_and_a_tune_give_no_words(live, default):
    time = np.arange(16000) / 16000
    burst = np.random.default_rng(0).normal(size=16000) * np.exp(-8 * time)
    notes = [np.sin(2 * np.pi * hertz * time) * np.exp(-4 * time) for hertz in (440, 554, 659)]
    sound = np.concatenate([burst, *notes, burst]).astype(np.float32) / 5
    assert default.transcribe(sound, Options(stream=live)).text == ""


def test_a_mark_that_comes_late_does_not_end_a_turn_again(default):
    updates = default.stream(np.append(CLIPS[3], silence(3)), Options(turn_silence=0.5))
    assert [bool(update.text) for update in updates if update.end_of_turn] == [True]
