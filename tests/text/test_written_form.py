"""Models that write capitals, marks and digits, on probabilities that a test spells out."""

import numpy as np
import pytest

from delayed_fusion import Options, Vocabulary, Word
from delayed_fusion.acoustic.features import Waveform
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.llm.request import Scores
from delayed_fusion.results import paragraphs, text_of
from delayed_fusion.terms.term_list import NO_TERMS
from delayed_fusion.text.punctuation import Punctuator
from delayed_fusion.text.writer import Writer
from delayed_fusion.windowing.joiner import Joiner
from delayed_fusion.windowing.window import Window
from tests.helpers import Bigrams
from tests.text.test_writer import WRITTEN, decode, spoken

LABELS = [*WRITTEN, "?", *"0123456789"]


class Reader(Bigrams):
    """It knows one text, and charges for each character that departs from that."""

    def __init__(self, known):
        super().__init__()
        self.known = known

    def score(self, requests):
        self.requests += requests
        return [Scores([self._log_prob(r, t) for t in r.continuations]) for r in requests]

    def _log_prob(self, request, tokens):
        text = "".join(map(chr, [*request.context, *tokens]))
        start = len(request.context)
        return -4.0 * sum(text[at - 2 : at + 1] not in self.known for at in range(start, len(text)))


def test_forms_of_the_same_words_take_one_place_in_the_beam():
    frames = spoken("Oh, So, Do, Go, ask Kim.", LABELS, O="o.2", S="s.2", D="d.2", G="g.2", i="a1")
    frames[np.flatnonzero(frames[:, LABELS.index(",")] == 0), 0] = -0.2
    found = decode(frames, LABELS, beam=2, nbest=2)
    assert [a.text.split()[-1] for a in found.alternatives] == ["Kim.", "Kam."]
    assert found.text == "Oh, So, Do, Go, ask Kim."


def test_the_llm_sees_capitals_marks_and_digits():
    decode(spoken("Take 500, Kim.", LABELS, i="a1"), LABELS, llm := Bigrams())
    assert any(text.endswith("Take 500, Kim.") for texts in llm.texts() for text in texts)


def test_the_llm_drops_no_digit():
    class Surprised(Bigrams):
        log_prob = staticmethod(lambda tokens: -2.3 * sum(chr(t).isdigit() for t in tokens[1:]))

    frames = spoken("Call 99999999.", LABELS, **{"9": "_3"})
    assert decode(frames, LABELS, Surprised(), lm_weight=1, margin=9).text == "Call 99999999."


def test_a_mark_far_from_its_word_is_no_part_of_its_time():
    frames = np.concatenate([spoken("No", LABELS), *[spoken("a", LABELS)[1:]] * 99])
    (word,) = decode(np.concatenate([frames, spoken(".", LABELS)]), LABELS).words
    assert (word.word, word.end) == ("No.", 0.06)


@pytest.mark.parametrize(
    ("heard", "written"),
    [
        ("sure. my son is ill", "Sure. My son is ill."),
        ("Well.. it is., so , yes ?", "Well. It is. So, yes?"),
        (". At 3 p.m. today, Dr. de Wit...", "At 3 p.m. today, Dr. de Wit..."),
    ],
)
def test_marks_and_capitals_agree_with_no_llm(heard, written):
    assert decode(spoken(heard, LABELS), LABELS).text == written


def test_no_punctuate_gives_bare_text():
    frames = spoken("Well, Dr. O'Brien said 3.5 at the NHS.", LABELS)
    found = decode(frames, LABELS, punctuate=False, hotwords=["NHS"])
    assert found.text == "well dr o'brien said 3.5 at the NHS"


def test_the_llm_restores_a_lapse_and_is_not_asked_about_the_rest():
    known = "said. It is, Bob. So Ann came, and I went home."
    found = decode(spoken("It is, Bob. so ann came and i went home", LABELS), LABELS, Reader(known))
    assert found.text == "It is, Bob. So Ann came, and I went home."
    decode(spoken("So Ann came and I went home.", LABELS), LABELS, llm := Reader(known))
    assert not llm.requests


def test_a_window_that_closes_in_mid_sentence_leaves_no_full_stop():
    vocabulary, llm = Vocabulary(LABELS, 0), Reader("said. And any loss of smell? No.")
    writer = Writer(NO_TERMS, Options(), Punctuator.if_needed(vocabulary, Options(), llm))
    words = []
    for window, text in enumerate(["And any.", "Loss of smell?", "No."]):
        heard = [Word(word, window, window + 0.5, 1) for word in text.split()]
        words += drive_one(writer.push(heard), llm.score)
        writer.end_window(window + 0.9)
    assert text_of(words + drive_one(writer.flush(), llm.score)) == "And any loss of smell? No."


@pytest.mark.parametrize("first", [17, 19, 21, None])
@pytest.mark.parametrize("second", [17, 19, 21])
def test_a_mark_at_a_seam_is_taken_once_wherever_two_windows_put_it(first, second):
    labels = ["", " No", " Yes", "."]
    spec = AcousticSpec(
        labels=labels, blank=0, frame_samples=1280, features=Waveform(normalize=False)
    )
    joiner, taken = Joiner(spec, pause_seconds=9), []
    for mark, frames, closes in ((first, 30, False), (second, 40, True)):
        path = np.zeros(frames, int)
        path[[15, 24]] = 1, 2
        path[mark or 0] = 3 * bool(mark)
        window = Window(0, frames * 1280, 20 * 1280, closes, False, 0, None)
        taken += joiner.join(window, Frames.of(np.log(np.eye(4)[path] + 1e-9))).frames.best.tolist()
    assert spec.vocabulary.spell([label for label in taken if label]) == " No. Yes"


def test_paragraphs_begin_at_long_pauses_between_sentences():
    def parted(*timed):
        return list(map(text_of, paragraphs(Word(word, at, at + 0.5, 1) for word, at in timed)))

    assert parted(("A.", 0), ("B", 2), ("c.", 9), ("D.", 13)) == ["A. B c.", "D."]
    assert parted(("a", 0), ("b", 2), ("c", 9)) == ["a b", "c"]
