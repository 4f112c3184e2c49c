import math
from collections import defaultdict
from itertools import groupby, pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import Decoder, ModelError, Options, RequestError, Vocabulary
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.fusion.driver import drive, drive_one
from delayed_fusion.search.ctc.search import BeamSearch
from tests.helpers import Bigrams, random_log_probs, with_language, without_repeats

LETTERS = ["<pad>", "|", "a", "b"], 0
PIECES = ["▁a", "▁ab", "b", "<blank>"], 3
FUSED = ["adaptive", "shortest", "interval", "rescore", "shallow"]
seeds = st.integers(0, 2**32)
alphabets = st.sampled_from([LETTERS, PIECES])


def spell(path, labels, blank):
    text = "".join(labels[label] for label, _ in groupby(path) if label != blank)
    return " ".join(text.replace("|", " ").replace("▁", " ").split())


def enumerate_texts(log_probs, labels, blank):
    totals = defaultdict(float)
    for path in product(range(len(labels)), repeat=len(log_probs)):
        totals[spell(path, labels, blank)] += math.exp(
            sum(map(float, log_probs[range(len(path)), path]))
        )
    return {text: math.log(total) for text, total in totals.items()}


def sentence_log_prob(text):
    return Bigrams.log_prob(Bigrams()(f": {without_repeats(text)}.")[1:])


def fused_score(text, acoustic, options):
    llm = sentence_log_prob(text)
    words = without_repeats(text).split()
    bonus = options.word_bonus * len(words) + options.letter_bonus * len("".join(words))
    return acoustic + options.lm_weight * llm + bonus


def decode(log_probs, alphabet=LETTERS, llm=None, **options):
    return Decoder(Vocabulary(*alphabet), llm).decode(log_probs, Options(**options))


def certain(path):
    return np.log(np.eye(4)[["_|ab".index(char) for char in path]] + 1e-9)


@given(seeds, st.integers(1, 5), alphabets)
def test_acoustic_scores_equal_brute_force(seed, frames, alphabet):
    log_probs = random_log_probs(seed, frames, 4)
    expected = enumerate_texts(log_probs, *alphabet)
    found = decode(log_probs, alphabet, beam=256, margin=100, nbest=64).alternatives
    assert [a.text for a in found] == sorted(expected, key=expected.get, reverse=True)[:64]
    assert [a.acoustic for a in found] == pytest.approx([expected[a.text] for a in found], abs=1e-4)


@pytest.mark.parametrize("fusion", FUSED)
@given(seeds, st.integers(1, 5), alphabets)
def test_fused_scores_equal_brute_force(fusion, seed, frames, alphabet):
    log_probs = random_log_probs(seed, frames, 4)
    given = {"fusion": fusion, "interval": 2, "lm_weight": 0.7, "word_bonus": 0.4}
    given["letter_bonus"] = 0.3
    expected = {
        text: fused_score(text, acoustic, Options(**given))
        for text, acoustic in enumerate_texts(log_probs, *alphabet).items()
    }
    found = decode(log_probs, alphabet, Bigrams(), beam=256, margin=100, nbest=3, **given)
    best = sorted(expected.values(), reverse=True)[:3]
    assert [a.score for a in found.alternatives] == pytest.approx(best, abs=1e-4)
    assert expected[found.text] == pytest.approx(best[0])


@pytest.mark.parametrize("fusion", [*FUSED, "none"])
@given(seeds, st.lists(st.integers(0, 60), max_size=8), alphabets, st.sampled_from([1, 4]))
def test_any_split_of_the_frames_changes_nothing(fusion, seed, cuts, alphabet, nbest):
    log_probs = random_log_probs(seed, 60, 4, sharpness=6)

    def feed(bounds):
        llm = Bigrams()
        options = Options(fusion=fusion, beam=4, interval=7, nbest=nbest)
        search = BeamSearch(Vocabulary(*alphabet), *with_language(options, llm))
        for start, end in pairwise(bounds):
            drive_one(search.advance(Frames.of(log_probs[start:end]), start), llm.score)
        drive_one(search.finish(), llm.score)
        return search.take_final(), llm.texts()

    assert feed([0, *sorted(cuts), 60]) == feed([0, 60])


@given(seeds, alphabets)
def test_a_beam_of_one_is_greedy(seed, alphabet):
    log_probs = random_log_probs(seed, 40, 4)
    assert decode(log_probs, alphabet, beam=1).text == spell(log_probs.argmax(axis=1), *alphabet)


@given(seeds, st.sampled_from(FUSED))
def test_weights_of_zero_equal_no_fusion(seed, fusion):
    log_probs, llm = random_log_probs(seed, 40, 4), Bigrams()
    weightless = decode(log_probs, LETTERS, llm, fusion=fusion, lm_weight=0, word_bonus=0, nbest=4)
    assert weightless == decode(log_probs, fusion="none", nbest=4)
    assert not llm.requests


@given(seeds)
def test_rescore_equals_rescoring_an_nbest_list(seed):
    log_probs = random_log_probs(seed, 30, 4)
    given = {"fusion": "rescore", "beam": 8, "nbest": 8, "lm_weight": 0.8}
    first_pass = decode(log_probs, beam=8, nbest=8).alternatives
    expected = [fused_score(a.text, a.acoustic, Options(**given)) for a in first_pass]
    found = decode(log_probs, LETTERS, Bigrams(), **given).alternatives
    assert [a.score for a in found] == pytest.approx(sorted(expected, reverse=True))


@given(seeds)
def test_an_interval_longer_than_the_audio_equals_rescore(seed):
    log_probs = random_log_probs(seed, 30, 4)
    interval = decode(log_probs, LETTERS, Bigrams(), fusion="interval", interval=31, nbest=4)
    assert interval == decode(log_probs, LETTERS, Bigrams(), fusion="rescore", nbest=4)


def test_the_first_pass_keeps_what_rescoring_has_pruned():
    """Eight doubts in a row overflow the beam, unless the LLM decides them as they come."""
    llm = Bigrams()
    liked, disliked = sorted("ab", key=lambda letter: -llm.log_prob(llm(f" {letter} ")[1:]))
    doubt = np.logaddexp(certain(disliked), certain(liked) - 0.1)
    log_probs = np.concatenate([certain("ab|"), *[doubt, certain("|ab|")] * 8])
    texts = {
        fusion: decode(log_probs, LETTERS, llm, fusion=fusion, beam=4, lm_weight=2, interval=2).text
        for fusion in FUSED
    }
    assert disliked in texts.pop("rescore").split()
    assert set(texts.values()) == {"ab" + f" {liked} ab" * 8}


def test_adaptive_leaves_the_llm_alone_when_the_acoustics_are_sure():
    llm = Bigrams()
    assert decode(certain("ab|ba|a_a|b"), LETTERS, llm).text == "ab ba aa b"
    assert not llm.requests


@pytest.mark.parametrize("ending", ["", "___", "|", "|__", "_|_|_"])
@pytest.mark.parametrize("fusion", FUSED)
def test_the_end_of_the_sentence_is_scored_once(fusion, ending):
    llm = Bigrams()
    (best,) = decode(certain("ab|ba" + ending), LETTERS, llm, fusion=fusion, nbest=2).alternatives
    assert best.llm == pytest.approx(sentence_log_prob("ab ba"))
    assert [text for texts in llm.texts() for text in texts if "." in text] == [
        "transcript: ab ba."
    ]


@pytest.mark.parametrize("fusion", [*FUSED, "none"])
def test_beams_from_1_to_128_decode(fusion):
    log_probs = np.logaddexp(certain("ab|b_ba|a"), random_log_probs(0, 9, 4) - 5)
    for beam in (1, 2, 3, 5, 16, 128):
        found = decode(log_probs, LETTERS, Bigrams(), fusion=fusion, beam=beam, lm_weight=0.01)
        assert found.text == "ab bba a"


@pytest.mark.parametrize("path", ["", "____", "|_|"])
def test_no_speech_is_no_text(path):
    assert decode(certain(path).reshape(-1, 4), LETTERS, Bigrams()).text == ""


def test_word_times_follow_the_frames():
    words = decode(certain("__aab_|__b__")).words
    assert [(w.word, w.start, w.end) for w in words] == [("ab", 0.04, 0.1), ("b", 0.18, 0.2)]


@pytest.mark.parametrize("fusion", FUSED)
def test_a_long_input_sends_the_llm_bounded_text(fusion):
    llm = Bigrams()
    doubt = np.logaddexp(certain("a"), certain("b") - 1)
    log_probs = np.concatenate([certain("ab|ba|b"), doubt, certain("|")] * 400)
    found = decode(log_probs, LETTERS, llm, fusion=fusion, beam=4, nbest=2)
    assert len(found.words) == 1200
    assert found.alternatives[0].text == found.text
    assert all(a.end <= b.start for a, b in pairwise(found.words))
    assert max(len(text.split()) for texts in llm.texts() for text in texts) < 300


@pytest.mark.parametrize("fusion", FUSED)
@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("ending", ["", "|"])
def test_scores_cover_the_words_that_were_made_final_early(fusion, live, ending):
    llm, doubt = Bigrams(), np.logaddexp(certain("a"), certain("b") - 1)
    phrase = np.concatenate([certain("ab|ba|b"), doubt, certain("|")])
    log_probs = np.concatenate([*[phrase] * 70, certain("ab" + ending)])
    options = Options(fusion=fusion, beam=4, nbest=3, word_bonus=0.4, letter_bonus=0.1)
    search = BeamSearch(Vocabulary(*LETTERS), *with_language(options, llm))
    for start in range(0, len(log_probs), 20):
        drive_one(search.advance(Frames.of(log_probs[start : start + 20]), start), llm.score)
        if live:
            drive_one(search.settle(start * 0.02), llm.score)
    drive_one(search.finish(), llm.score)
    for found in search.take_final().alternatives:
        assert len(found.text.split()) == 211
        assert found.llm == pytest.approx(sentence_log_prob(found.text))
        assert found.score == pytest.approx(fused_score(found.text, found.acoustic, options))
        assert found.acoustic == pytest.approx(-sum(w == "b" for w in found.text.split()), abs=1e-3)


def test_the_context_comes_before_the_speech():
    llm = Bigrams()
    decode(certain("ab"), LETTERS, llm, context="A  topic:\n", nbest=2)
    assert llm.texts() == [["A topic:\ntranscript: ab."]]


def test_bad_log_probabilities_are_named():
    with pytest.raises(RequestError, match=r"shape \[frames, 4\], got \[3, 5\]"):
        decode(np.zeros((3, 5)))
    with pytest.raises(ModelError, match="NaN"):
        decode(np.full((3, 4), np.nan))
    with pytest.raises(RequestError, match="needs an LLM"):
        decode(certain("a"), fusion="shortest")


def test_the_driver_shares_calls_and_confines_errors():
    llm, batches = Bigrams(), []

    def task(log_probs):
        search = BeamSearch(Vocabulary(*LETTERS), *with_language(Options(fusion="shortest"), llm))
        yield from search.advance(Frames.of(log_probs), 0)
        yield from search.finish()
        return [word.word for word in search.take_final().words]

    def score(requests):
        batches.append(len(requests))
        return llm.score(requests)

    inputs = [certain("a|b|a"), np.full((2, 4), np.nan), certain("b|a|b")]
    first, failed, last = drive([task(log_probs) for log_probs in inputs], score)
    assert (first, last) == (["a", "b", "a"], ["b", "a", "b"])
    assert isinstance(failed, ModelError)
    assert set(batches) == {2}


def test_final_words_become_the_context_within_the_llms_limit():
    llm = Bigrams()
    llm.max_tokens = 40
    search = BeamSearch(Vocabulary(*LETTERS), *with_language(Options(nbest=2), llm))
    for _ in range(20):
        drive_one(search.advance(Frames.of(certain("abab|ba")), 0), llm.score)
        drive_one(search.finish(), llm.score)
    texts = [text for (text,) in llm.texts()]
    assert texts[1] == "transcript: abab ba abab ba."
    assert max(map(len, texts)) < 40


@pytest.mark.parametrize("margin", [1e-6, 100])
def test_flat_frames_and_extreme_options_never_empty_the_beam(margin):
    labels = ["<pad>", "|", "a", *map(chr, range(0x4E00, 0x4EC8))]
    flat = random_log_probs(0, 40, len(labels), sharpness=1e-4)
    for beam in (1, 256):
        assert decode(flat, (labels, 0), beam=beam, margin=margin, hotwords=["a"]).text
