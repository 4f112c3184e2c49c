"""Hotwords and punctuation, on vocabularies and probabilities that a test spells out."""

import string
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import Decoder, Options, RequestError, Vocabulary, Word
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.terms.term_list import terms_of
from delayed_fusion.text.punctuation import Punctuator
from delayed_fusion.text.writer import Writer
from tests.helpers import Bigrams

ENGLISH = ["<pad>", " ", "'", *string.ascii_lowercase]
WRITTEN = [*ENGLISH, *string.ascii_uppercase, ",", "."]


def spoken(text, labels=ENGLISH, **doubts):
    """`k="c5"` makes each k also a c, five nats less likely."""
    frames = np.full((2 * len(text), len(labels)), -30.0)
    frames[1::2, 0] = 0
    for row, char in zip(frames[::2], text, strict=True):
        row[labels.index(char)] = 0
        if rival := doubts.get(char):
            row[labels.index(rival[0]) if rival[0] != "_" else 0] = -float(rival[1:])
    return frames


def decode(frames, labels=ENGLISH, llm=None, **options):
    return Decoder(Vocabulary(labels, 0), llm).decode(frames, Options(**options))


@pytest.mark.parametrize(
    "fusion", ["adaptive", "shortest", "interval", "rescore", "shallow", "none"]
)
def test_a_hotword_helps_before_pruning(fusion):
    frames, narrow = spoken("ask kathryn now", k="c4"), {"beam": 2, "margin": 1, "lm_weight": 0.01}
    assert decode(frames, llm=Bigrams(), fusion=fusion, **narrow).text == "ask kathryn now"
    found = decode(frames, llm=Bigrams(), fusion=fusion, hotwords=["CathRyn"], **narrow)
    assert found.text == "ask CathRyn now"


@pytest.mark.parametrize("term", ["amiabl", "miable", "amiables", "ami", "amiable man", "made a"])
@pytest.mark.parametrize("weight", [0.8, 1000])
def test_a_near_miss_is_never_made_a_word(term, weight):
    found = decode(spoken("made amiable", e="_12", a="_12"), hotwords=[term], hotword_weight=weight)
    assert found.text == "made amiable"


def test_a_phrase_that_is_not_finished_earns_nothing():
    frames = spoken("knew jersey", k="_1")
    assert decode(frames, hotwords=["New York"], hotword_weight=9).text == "knew jersey"


@pytest.mark.parametrize(
    ("terms", "text"),
    [
        (["Coca-Cola"], "Coca-Cola in new york o'brien cafe"),
        (["New", "New York", "new york city"], "coca cola in New York o'brien cafe"),
        (["\ufeffO\u2019Brien\r", "", "  Cafe\u0301 "], "coca cola in new york O'Brien Café"),
        (["cola in old york", "In New"], "coca cola In New york o'brien cafe"),
    ],
)
def test_output_keeps_the_users_spelling(terms, text):
    found = decode(spoken("coca cola in new york o'brien cafe"), hotwords=terms)
    assert found.text == text
    assert all(a.start < a.end <= b.start for a, b in pairwise(found.words))


def test_all_terms_that_cannot_be_spelled_are_named_at_once():
    with pytest.raises(RequestError, match=r"cannot be spelled.*'東京', '\.\.\.', '\$5'\. Give"):
        decode(spoken("a"), hotwords=["fine", "東京", "R2D2", "...", "$5", "大阪 = osaka"])


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        (WRITTEN, "Well, said Mr. Dashwood."),
        (["<pad>", " ", *"今日は良い天気"], "今日は良い天気"),
        (["<pad>", " ", *"สวัดีครบ"], "สวัสดี ครับ"),
        (["<pad>", " ", *"שלוםע"], "שלום עולם"),
    ],
)
def test_other_kinds_of_model_pass_through(labels, text):
    found = decode(spoken(text, labels), labels, Bigrams(), punctuate=True, hotwords=[text[-3:]])
    assert found.text == text


def test_a_hotword_in_a_model_that_writes_case_and_marks():
    frames = spoken("Ask Kathryn, now.", WRITTEN, K="C3")
    assert decode(frames, WRITTEN, hotwords=["CATHRYN"]).text == "Ask CATHRYN, now."


@given(
    st.lists(st.sampled_from(["new", "york", "i'm", "'tis", "ßa", "iphone", "so"]), max_size=14),
    st.lists(st.integers(0, 14), max_size=4),
)
def test_punctuation_changes_no_word_however_the_words_come(forms, cuts):
    words = [Word(form, i / 4, i / 4 + 0.2, 0.5) for i, form in enumerate(forms)]
    options, llm = Options(punctuate=True, hotwords=["New York", "iPhone"]), Bigrams()

    def write(bounds):
        vocabulary = Vocabulary([*ENGLISH, "ß"], 0)
        terms = terms_of(options, vocabulary, None)
        writer = Writer(terms, options, Punctuator.if_needed(vocabulary, options, llm))
        steps = chain((writer.push(words[a:b]) for a, b in pairwise(bounds)), [writer.flush()])
        return [word for step in steps for word in drive_one(step, llm.score)]

    written = write([0, 14])
    assert written == write([0, *sorted(cuts), 14])
    assert [(w.word.rstrip(",.?").lower(), w.start) for w in written] == [
        (w.word, w.start) for w in words
    ]
    text = " ".join(word.word for word in written)
    assert text.count("iPhone") == forms.count("iphone")
    assert text.count("New York") == " ".join(forms).count("new york")
    assert not text or text.endswith((".", "?"))
