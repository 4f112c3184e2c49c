"""What the LLM may and may not decide."""

import numpy as np
import pytest

from delayed_fusion.llm.request import Scores
from tests.helpers import Bigrams
from tests.text.test_writer import decode, spoken


class Terse(Bigrams):
    """Every letter costs a nat, and a k five more."""

    def score(self, requests):
        return [
            Scores([-len(c) - 5.0 * c.count(ord("k")) for c in request.continuations])
            for request in requests
        ]


def faint(before, word, after):
    """The word in the middle is only a little likelier than silence."""
    middle = spoken(f"{word} ", **dict.fromkeys(word, "_0.4"))
    return np.concatenate([spoken(f"{before} "), middle, spoken(after)])


@pytest.mark.parametrize("fusion", ["adaptive", "shortest", "rescore"])
@pytest.mark.parametrize("words", [("w o", "o", "d s"), ("so", "um", "yes"), ("i", "i", "see")])
def test_the_llm_deletes_no_filler_repeat_or_doubled_letter(fusion, words):
    found = decode(faint(*words), llm=Terse(), fusion=fusion, lm_weight=1)
    assert found.text == " ".join(words)


def test_it_can_delete_another_word():
    assert decode(faint("w o", "x", "d s"), llm=Terse(), lm_weight=1).text == "w o d s"


def test_its_weight_follows_the_acoustic_models_doubt():
    def last_word(**doubts):
        frames = spoken("we were here where these kats", k="c1.5", **doubts)
        weights = {"lm_weight": 0.3, "doubt_share": 0.9, "letter_bonus": 0.3}
        return decode(frames, llm=Terse(), **weights).words[-1].word

    assert (last_word(), last_word(e="i1")) == ("kats", "cats")
