import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import ModelError, Vocabulary
from delayed_fusion.search.joint.alignment import align
from delayed_fusion.search.joint.labels import Labels, spellable
from delayed_fusion.search.joint.prefix import PrefixScorer
from tests.helpers import random_log_probs
from tests.search.joint.helpers import sequences, shared_labels

LETTERS = Vocabulary(["<pad>", "|", "A", "B"], 0)
SPELLED = Labels.spelled(["", " a", "a", " Ab", "bb", ",", "a-b", "B.", " "], LETTERS)
seeds, frames = st.integers(0, 2**32), st.integers(1, 6)


def walk(log_probs, labels, paths):
    """Follow all the paths as one beam, and give the probability of every label after each."""
    scorer, count = PrefixScorer(log_probs, labels.spelling), len(labels.written)
    parents = np.zeros(len(paths), int)
    for step in np.array(paths).T:
        scorer.advance(parents, np.ascontiguousarray(step))
        parents = np.arange(len(paths))
    every = np.tile(np.arange(count), (len(paths) if paths[0] else 1, 1))
    return np.exp(scorer.scores(every, np.zeros(every.shape), np.inf))


def beams(low, high):
    def of_length(size):
        path = st.lists(st.integers(low, high), min_size=size, max_size=size)
        return st.lists(path, min_size=1, max_size=4 if size else 1)

    return st.integers(0, 3).flatmap(of_length)


@given(seeds, frames, beams(0, 2))
def test_one_vocabulary_equals_brute_force(seed, frames, paths):
    log_probs = random_log_probs(seed, frames, 4)
    totals = sequences(log_probs, blank=3)
    found = walk(log_probs, shared_labels(Vocabulary(["▁a", "▁ab", "b", "<blank>"], 3)), paths)
    for path, row in zip(paths, found, strict=True):
        expected = [
            sum(p for whole, p in totals.items() if whole[: len(path) + 1] == (*path, label))
            for label in range(3)
        ]
        assert row == pytest.approx([*expected, totals[tuple(path)]], rel=1e-4, abs=1e-100)


@given(seeds, frames, beams(1, 8))
def test_spelled_labels_equal_brute_force(seed, frames, paths):
    log_probs = random_log_probs(seed, frames, 4)
    texts = [(" ".join(LETTERS.spell(s).split()), p) for s, p in sequences(log_probs, 0).items()]
    for path, row in zip(paths, walk(log_probs, SPELLED, paths), strict=True):
        before = "".join(SPELLED.spoken[label] for label in path)
        whole = " ".join(before.split())
        expected = [sum(p for text, p in texts if text == whole)]
        for piece in SPELLED.spoken[1:]:
            prefix = " ".join((before + piece).split())
            idles = not piece.strip() and before[-1:] in ("", " ")
            expected.append(0 if idles else sum(p for text, p in texts if text.startswith(prefix)))
        assert row == pytest.approx(expected, rel=1e-4, abs=1e-100)


@given(seeds)
def test_a_margin_drops_only_those_that_are_behind_it(seed):
    scorer = PrefixScorer(random_log_probs(seed, 12, 4), SPELLED.spelling)
    labels, others = np.arange(9)[None], random_log_probs(seed, 1, 9).astype(float)
    exact, quick = (scorer.scores(labels, others, margin) + others for margin in (np.inf, 2.0))
    assert ((quick == exact) | (np.isneginf(quick) & (exact < exact.max() - 2))).all()


def test_a_long_unlikely_text_does_not_underflow():
    scorer = PrefixScorer(random_log_probs(0, 1500, 4, sharpness=6), SPELLED.spelling)
    for _ in range(350):
        scorer.advance(np.array([0]), np.array([3]))
    assert -1e5 < scorer.scores(np.array([[1]]), np.zeros((1, 1)), 1.0).item() < -800


def test_labels_that_ctc_cannot_spell_are_barred():
    english = Vocabulary(["<pad>", "|", "'", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ"], 0)
    good, bad = [" Café", "\u2019s", "...", " Mr"], [" 12", "$", "%", "\ufffd", "я", "\n", ""]
    assert spellable([*good, *bad], english) == [True] * len(good) + [False] * len(bad)
    assert Labels.spelled(["", *good], english).spoken == ["", " cafe", "'s", " ", " mister"]
    with pytest.raises(ModelError, match="single characters"):
        spellable(good, Vocabulary(["▁a", "▁ab", "<blank>"], 2))


def test_words_are_timed_by_their_letters():
    log_probs = np.log(np.eye(4, dtype="f4")[[0, 2, 2, 3, 0, 1, 0, 3, 0, 3, 1]] * 0.9 + 0.025)
    spelled = SPELLED.ctc_labels([3, 5, 4, 5])
    assert spelled.tolist() == [2, 3, 1, 3, 3]
    times = align(spelled, log_probs, LETTERS, 100, 0.02)
    assert times == pytest.approx(np.array([[2.02, 2.14], [2.08, 2.2], [0.8556, 0.8556]]))
    starts, ends, _ = align(spelled, log_probs[:2], LETTERS, 0, 0.02)
    assert 0 <= starts[0] < ends[0] <= starts[1] < ends[1] <= 0.04
