"""The search, on a tiny hybrid model with one vocabulary."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import ModelError, Options, Vocabulary
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.search.joint.attention import Proposals
from delayed_fusion.search.joint.labels import Labels
from delayed_fusion.search.joint.search import JointSearch
from tests.helpers import Bigrams, with_language, without_repeats
from tests.search.joint.helpers import Hybrid, sequences

# No two label sequences spell the same text.
VOCABULARY = Vocabulary(["▁a", "▁b", "c", "<blank>"], 3)
FUSED = ["adaptive", "shortest", "interval", "rescore", "shallow"]
seeds = st.integers(0, 2**32)


def decode(model, log_probs, memory, llm=None, **options):
    search = JointSearch(VOCABULARY, model, *with_language(Options(**options), llm))
    drive_one(search.decode(log_probs, memory), llm and llm.score)
    return search.take_final()


@given(seeds, st.sampled_from([0.2, 0.7]), st.sampled_from(["none", *FUSED]))
def test_a_wide_beam_equals_brute_force(seed, weight, fusion):
    model = Hybrid(VOCABULARY, seed)
    log_probs, memory = model.encode(4)
    expected = {}
    for labels, ctc in sequences(log_probs, 3).items():
        text = VOCABULARY.spell(labels).strip()
        expected[text] = weight * math.log(ctc) + (1 - weight) * model.log_prob(memory, labels)
        if fusion != "none":
            read = without_repeats(text)
            llm = Bigrams.log_prob(Bigrams()(f": {read}.")[1:])
            expected[text] += 0.3 * llm + 0.5 * len(read.split())
    weights = {"ctc_weight": weight, "lm_weight": 0.3, "word_bonus": 0.5, "interval": 2}
    wide = {"beam": 256, "margin": 100, "nbest": 8}
    final = decode(model, log_probs, memory, Bigrams(), fusion=fusion, **weights, **wide)
    best = sorted(expected.values(), reverse=True)[:8]
    assert [a.score for a in final.alternatives] == pytest.approx(best, abs=1e-3)
    assert [expected[a.text] for a in final.alternatives] == pytest.approx(best, abs=1e-3)
    assert " ".join(word.word for word in final.words) == final.alternatives[0].text


def test_ctc_ends_a_decoder_that_would_loop():
    model = Hybrid(VOCABULARY, 0, max_labels=40)
    model.head.bias[0] += 8
    _, memory = model.encode(6)
    log_probs = np.log(np.eye(4, dtype="f4")[[0, 3, 1, 3, 3, 3]] + 1e-12)
    for weight, words in ((0, ["a"] * 40), (0.5, ["a", "b"])):
        final = decode(model, log_probs, memory, ctc_weight=weight, fusion="none", beam=1)
        assert [word.word for word in final.words] == words


def test_each_schedule_calls_the_llm_as_often_as_it_should():
    model, calls = Hybrid(VOCABULARY, 1, max_labels=60), {}
    log_probs, memory = model.encode(60)
    for fusion in ["none", *FUSED]:
        decode(
            model, log_probs, memory, llm := Bigrams(), fusion=fusion, ctc_weight=0.7, interval=8
        )
        calls[fusion] = len(llm.requests)
    assert 0 == calls["none"] < calls["rescore"] == 1 < calls["interval"] < calls["shortest"]
    assert calls["shortest"] <= calls["shallow"]


def test_the_llm_reads_the_earlier_segments():
    model, llm = Hybrid(VOCABULARY, 2), Bigrams()
    search = JointSearch(
        VOCABULARY, model, *with_language(Options(ctc_weight=0.7, fusion="rescore"), llm)
    )
    drive_one(search.decode(*model.encode(8), end_of_sentence=False), llm.score)
    first = " ".join(word.word for word in search.take_final().words)
    drive_one(search.decode(*model.encode(8), first_frame=50), llm.score)
    assert first
    assert all(text.startswith(f"transcript: {first}") for text in llm.texts()[-1])
    assert search.take_final().words[0].start >= 1


def test_a_decoder_that_gives_nan_is_an_error():
    model = Hybrid(VOCABULARY, 0)
    log_probs, memory = model.encode(4)
    with pytest.raises(ModelError, match="NaN"):
        decode(model, log_probs, memory * np.nan, ctc_weight=0.5)


class Scripted:
    """A hard "d". Then "abcd" as one label, or in four that cost less each and more in all."""

    vocabulary = Vocabulary(["<pad>", "|", *"abcd"], 0)
    labels = Labels.spelled(["", " abcd", " a", "b", "c", "d", " d"], vocabulary)
    max_labels = 10

    def open(self, memory):
        return self

    def start(self):
        return Proposals(np.array([[0, 6]]), np.array([[-50, -10]], "f4"))

    def advance(self, parents, labels):
        if labels[0] == 6:
            return Proposals(np.array([[0, 1, 2]]), np.array([[-50, -3, -2]], "f4"))
        following = np.array([[0, 0 if label in (1, 5) else label + 1] for label in labels])
        return Proposals(following, np.where(following, -2, [-50, 0]).astype("f4"))


def test_a_hypothesis_does_not_survive_by_saying_less():
    options = Options(ctc_weight=0.5, fusion="none", beam=1, nbest=2)
    search = JointSearch(Scripted.vocabulary, Scripted(), *with_language(options))
    drive_one(search.decode(np.log(np.eye(6, dtype="f4")[[5, 1, 2, 3, 4, 5]] + 1e-9), None), None)
    assert search.take_final().alternatives[0].score == pytest.approx(-6.5)
