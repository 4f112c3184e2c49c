import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import Options
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion.evaluation.tuning import tune


def sentences(shortest):
    return st.lists(st.sampled_from("abcd"), min_size=shortest, max_size=8).map(" ".join)


@given(st.lists(st.tuples(sentences(1), sentences(0)), min_size=1, max_size=6))
def test_wer_agrees_with_jiwer(pairs):
    references, texts = map(list, zip(*pairs, strict=True))
    assert Errors.count(references, texts, "none").wer == pytest.approx(
        100 * jiwer.wer(references, texts)
    )


def test_words_for_an_empty_reference_count():
    assert Errors.count(["a b", ""], ["a b", "c"], "none").wer == 50


def test_the_normaliser_forgives_spelling_alone():
    reference = "Mr. Grey doesn\N{RIGHT SINGLE QUOTATION MARK}t like the colour."
    assert Errors.count([reference], ["mister grey doesn't like the color"], "english").wer == 0


def test_the_interval_tells_a_gain_from_noise():
    references = ["a b c d"] * 100
    baseline, better, shuffled = (
        Errors.count(
            references, ["a b c x" if i in wrong else "a b c d" for i in range(100)], "none"
        )
        for wrong in (range(40), range(20), range(20, 60))
    )
    # 20 of 100 utterances lose one error in four words: -5 points, give or take 1.96 sigmas.
    assert better.interval(baseline) == pytest.approx((-5 - 1.96, -5 + 1.96), abs=0.3)
    low, high = shuffled.interval(baseline)
    assert low < 0 < high


def test_tuning_finds_the_bottom_of_a_bowl():
    best = tune(Options(beam=3), lambda o: [(o.lm_weight - 0.5) ** 2 + (o.word_bonus + 1.2) ** 2])
    assert (best.beam, best.lm_weight, best.word_bonus) == (3, 0.5, -1.2)


def test_tuning_trades_no_sets_loss_for_anothers_gain():
    def wers(options):
        return [
            20 - 10 * options.lm_weight - options.word_bonus / 10,
            5 + abs(options.lm_weight - 0.2),
        ]

    start = Options()
    best = tune(start, wers)
    assert wers(best)[0] < wers(start)[0] and wers(best)[1] <= wers(start)[1]
    assert best.lm_weight <= 0.25 and best.word_bonus == 20


def test_the_normaliser_for_conversation_forgives_hesitation_and_no_spelled_letter():
    def wer(reference, text):
        return Errors.count([reference], [text], "conversation").wer

    assert wer("OK, uhm, I, I think so. Alright.", "Okay. Uh, I think think so, all right") == 0
    assert wer("a p p l e", "a p l e") == 20


def test_content_words_and_terms_are_counted_where_they_align():
    errors = Errors.count(
        ["the pain in my chest", "take Tylenol or Advil", "no"],
        ["a paint in my chest", "take Tylenol or add fill", "Advil"],
        "english",
    )
    assert errors.content_words() == (2, 5)
    found = errors.terms(["Tylenol", "Advil", "my chest", "aspirin"])
    assert found == (3, 3, 2)
    assert errors.terms(["aspirin"]).recall is None


@pytest.mark.parametrize("recordings", [1, 4, 6])
def test_the_interval_holds_for_a_few_long_recordings(recordings):
    """Two systems are equally good, but each recording suits one of them."""
    random, held = np.random.default_rng(0), 0
    references = ["a " * size for size in random.integers(300, 900, recordings)]
    for _ in range(100):
        suits = random.normal(size=recordings) * 0.02 * (recordings > 1)
        systems = (
            [
                " ".join(np.where(random.random(len(text) // 2) < 0.1 + sign * suit, "x", "a"))
                for text, suit in zip(references, suits, strict=True)
            ]
            for sign in (1, -1)
        )
        first, second = (Errors.count(references, texts, "none") for texts in systems)
        low, high = first.interval(second)
        held += low < 0 < high
    assert 90 <= held < 100


def test_utterances_of_one_recording_are_one_sample():
    references, speakers = ["a b"] * 80, [number // 20 for number in range(80)]
    baseline = Errors.count(references, ["a x"] * 80, "none")
    better = Errors.count(references, ["a b"] * 20 + ["a x"] * 60, "none")
    assert better.interval(baseline)[1] < 0 < better.interval(baseline, speakers)[1]
