import jiwer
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
    best = tune(Options(beam=3), lambda o: (o.lm_weight - 0.5) ** 2 + (o.word_bonus + 1.2) ** 2)
    assert (best.beam, best.lm_weight, best.word_bonus) == (3, 0.5, -1.2)
