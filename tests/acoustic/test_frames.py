import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import Options, Vocabulary
from delayed_fusion.acoustic.frames import BEST_LABELS, Frames
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.search.ctc.search import BeamSearch
from tests.helpers import random_log_probs, with_language

VOCABULARY = Vocabulary(["", *(f"{'▁' * (n % 2)}{n:x}" for n in range(299))], 0)


def best_of(log_probs):
    labels = np.argsort(-log_probs, axis=1)[:, :BEST_LABELS]
    return Frames.of(np.stack([np.take_along_axis(log_probs, labels, 1), labels], axis=1))


@given(st.integers(0, 999), st.integers(1, 12))
def test_the_best_labels_give_the_same_n_best_as_all_of_them(seed, length):
    def search(frames):
        search = BeamSearch(VOCABULARY, *with_language(Options(fusion="none", nbest=3, margin=5)))
        drive_one(search.advance(frames, 0))
        drive_one(search.finish())
        return [(a.text, round(a.score, 4)) for a in search.take_final().alternatives]

    log_probs = random_log_probs(seed, length, 300, sharpness=5)
    assert search(best_of(log_probs)) == search(Frames.of(log_probs))


@given(st.integers(1, 5), st.booleans())
def test_frames_can_be_made_certain_of_a_label_that_they_had_not_kept(length, is_sparse):
    log_probs = random_log_probs(0, length, 300)
    log_probs[:, 7] = -99
    frames = best_of(log_probs) if is_sparse else Frames.of(log_probs)
    changed = frames.certain_of(7, [slice(1, 3)])
    expected = log_probs.argmax(axis=1)
    assert np.array_equal(frames.dense(300).argmax(axis=1), expected)
    expected[1:3] = 7
    assert np.array_equal(changed.best, expected)
    assert np.array_equal(changed.log_probs_of(7) == 0, expected == 7)
