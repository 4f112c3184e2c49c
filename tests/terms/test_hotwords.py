"""Terms as people type them, and as models mishear them."""

import string
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import Options, RequestError, Vocabulary
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.errors import DatasetError
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.llm.request import Scores
from delayed_fusion.results import text_of
from delayed_fusion.search.ctc.search import BeamSearch
from delayed_fusion.terms.term_list import terms_of
from delayed_fusion_cli.flags import read_terms
from tests.helpers import Bigrams, random_log_probs
from tests.text.test_writer import ENGLISH, WRITTEN, decode, spoken

DIGITS = [*WRITTEN, *string.digits, *"-&"]
MISHEARD = "i take rubacatin and linopril daily"
DRUGS = ["rosuvastatin", "lisinopril"]


def unsure(text, labels=ENGLISH):
    """Each b and l is nearly as likely a p. No other letter has a chance."""
    return spoken(text, labels, b="p0.3", l="p0.3")


@pytest.mark.parametrize(
    ("term", "bare", "written"),
    [
        ("COVID-19", "covid nineteen", "Covid 19"),
        ("B12", "b twelve", "B 12"),
        ("Q3", "q three", "q3"),
        ("R&D", "r and d", "R and D"),
        ("metformin 500 mg", "metformin five hundred milligrams", "metformin 500 milligrams"),
        ("C++", "c plus plus", "C plus plus"),
        ("NHS", "n h s", "N.H.S"),
        ("WHO", "w h o", "W H O"),
        ("Mister Frost", "mister frost", "Mr. Frost"),
        ("PyTorch", "py torch", "pytorch"),
        ("Office 365", "office three sixty five", "office 365"),
    ],
)
def test_a_term_is_heard_and_written_as_typed(term, bare, written):
    assert decode(spoken(f"so {bare} it is"), hotwords=[term]).text == f"so {term} it is"
    found = decode(spoken(f"So {written}, it is.", DIGITS), DIGITS, hotwords=[term])
    assert found.text == f"So {term}, it is."
    assert all(a.start < a.end <= b.start for a, b in pairwise(found.words))


def test_a_term_may_have_a_spoken_form():
    terms = ["Siobhán Ng = shiv on ing", "Tōkyō=toe key oh"]
    assert decode(spoken("shiv on ing in toe key oh"), hotwords=terms).text == "Siobhán Ng in Tōkyō"


def test_plurals_and_possessives_follow():
    frames, terms = spoken("mister frost's iphones and apples"), ["Mister Frost", "iPhone", "Apple"]
    assert decode(frames, llm=Bigrams(), hotwords=terms).text == "Mister Frost's iPhones and apples"


def test_a_doubtful_possessive_is_not_lost_to_the_bonus():
    frames = spoken("froth's cat", **{"'": "_1", "s": "_1"})
    assert decode(frames, hotwords=["Froth"]).text == "Froth's cat"


def test_ordinary_words_never_turn_into_acronyms_or_names():
    text, terms = "it is the only one who will get us aids", ["WHO", "IT", "U.S.", "Will", "AIDS"]
    assert decode(spoken(text), llm=Bigrams(), hotwords=terms).text == text
    assert decode(spoken("Ask the WHO.", WRITTEN), WRITTEN, hotwords=terms).text == "Ask the WHO."
    assert decode(spoken("the it desk"), hotwords=["IT desk"]).text == "the IT desk"


@pytest.mark.parametrize("text", ["It is new. York is old.", "If new, York is old."])
def test_a_term_is_not_made_across_a_mark(text):
    assert decode(spoken(text, WRITTEN), WRITTEN, hotwords=["New York"]).text == text


@pytest.mark.parametrize("dose", ["25", "3.5", "850"])
def test_a_term_never_changes_a_number(dose):
    text, terms = f"Take ramipril {dose} mg.", ["ramipril 2.5 mg", "ramipril 500 mg"]
    assert decode(unsure(text, DIGITS), DIGITS, hotwords=terms).text == text


class Indifferent(Bigrams):
    def score(self, requests):
        return [Scores([0.0] * len(request.continuations)) for request in requests]


@pytest.mark.parametrize("fusion", ["adaptive", "shortest", "interval", "rescore", "shallow"])
def test_a_term_is_spotted_where_no_path_spells_it(fusion):
    found = decode(
        unsure(MISHEARD), llm=Indifferent(), fusion=fusion, lm_weight=0.45, hotwords=DRUGS
    )
    assert found.text == "i take rosuvastatin and lisinopril daily"
    plain = decode(unsure(MISHEARD)).words
    assert [w.end for w in found.words] == [w.end for w in plain]
    assert found.words[2].confidence < 0.1


def test_words_that_the_model_is_sure_of_are_not_replaced():
    assert (
        decode(spoken(MISHEARD), llm=Bigrams(), hotwords=DRUGS, hotword_weight=1000).text
        == MISHEARD
    )


def test_the_llm_judges_a_spot():
    class Sceptic(Bigrams):
        def score(self, requests):
            texts = (["".join(map(chr, c)) for c in request.continuations] for request in requests)
            return [Scores([-60.0 * ("rosuva" in text) for text in row]) for row in texts]

    found = decode(unsure(MISHEARD), llm=Sceptic(), lm_weight=0.45, hotwords=DRUGS)
    assert found.text == "i take rubacatin and lisinopril daily"


def search_for(terms, labels=ENGLISH):
    options, vocabulary = Options(fusion="none", hotwords=terms), Vocabulary(labels, 0)
    language = LanguageScore(options, terms=terms_of(options, vocabulary, Bigrams()))
    return BeamSearch(vocabulary, options, language)


@pytest.mark.parametrize("step", [1, 7, 16])
def test_live_a_term_is_spotted_across_updates(step):
    search, logits = (
        search_for(DRUGS),
        unsure("i take rosubasatin and linopril daily as the doctor said"),
    )
    log_probs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    for start in range(0, len(log_probs), step):
        drive_one(search.advance(Frames.of(log_probs[start : start + step]), start))
        drive_one(search.settle(start * 0.02 - 2))
    early, partial = search.take_final().words, search.partial
    drive_one(search.finish())
    text = text_of(early + search.take_final().words)
    assert text == "i take rosuvastatin and lisinopril daily as the doctor said"
    assert early and partial.endswith("doctor said")


@given(st.integers(0, 2**32), st.integers(20, 300))
def test_spots_in_noise_keep_words_in_order(seed, step):
    search = search_for(["abba", "baab", "ab ab", "bbbaaa"], ["<pad>", " ", "a", "b"])
    log_probs = random_log_probs(seed, 600, 4, sharpness=3)
    for start in range(0, 600, step):
        drive_one(search.advance(Frames.of(log_probs[start : start + step]), start))
    drive_one(search.finish())
    words = search.take_final().words
    assert words and all(a.start < a.end <= b.start for a, b in pairwise(words))


def test_the_rare_words_of_a_long_context_are_favoured():
    agenda = "About the meeting. " * 300 + "She was put on rosuvastatin.\n" + "The meeting. " * 300
    llm = Bigrams()
    found = decode(unsure("i take rosubastatin"), llm=llm, context=agenda, lm_weight=0.01)
    assert found.text == "i take rosuvastatin"
    assert max(len(text) for texts in llm.texts() for text in texts) < 600
    found = decode(unsure("a meebing"), llm=llm, context=agenda, lm_weight=0.01)
    assert found.text == "a meebing"


def test_lists_as_people_type_them(tmp_path):
    typed = ['- Ann Lee, "B12";Q3\tR&D', "2. 1,000 Islands", "Ng = ing\r\nC++,"]
    terms = "Ann Lee", "B12", "Q3", "R&D", "1,000 Islands", "Ng = ing", "C++"
    assert Options(hotwords=typed).hotwords == Options(hotwords=terms).hotwords == terms
    (tmp_path / "terms").write_text(typed[0])
    assert read_terms([str(tmp_path / "terms"), *typed[1:]]) == terms
    with pytest.raises(DatasetError, match=r"names\.txt: No such file"):
        read_terms(["names.txt"])
    with pytest.raises(RequestError, match="5000 terms"):
        Options(hotwords=["a," * 5001])
