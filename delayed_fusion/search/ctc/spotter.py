"""Finds where a term may have been said, though no path through the frames spells it.

A model that has never met a word writes something like it, and is unsure: "rubacatin". Runs of
doubtful words are matched with the terms by their letters, and the closest are scored on the
frames. The search takes each such *spot* as one more hypothesis, for the LLM to judge.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from math import expm1, log
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz, process

from delayed_fusion import script
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.greedy import greedy_runs
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.search.ctc.spelling_cost import SILENT, spelling_cost
from delayed_fusion.search.ctc.tokens import alphabet_of
from delayed_fusion.terms.term_list import TermList

MOST_WORDS, SHORTEST_TERM = 3, 4
LEAST_LIKENESS, CLOSEST_TERMS = 65, 3
# Words are left alone if the model's chance of being wrong about them is below this.
LEAST_DOUBT = 0.002
# A spot's cost, in nats, was fitted on dev data. It has a fixed part; a share of the surprise that
# the model should be wrong; more if it heard only ordinary words; and the cost of the spelling,
# where to edit all of a term's letters costs so much that each edit of a long term costs less.
FIXED_NATS, SURPRISE_SHARE, ORDINARY_NATS, EDIT_NATS = 1.0, 0.5, 3.5, 28.0
# The longer a list is past this, the likelier that some term is like any word by chance.
CHANCE_TERMS = 20
# A spot is offered unless it would trail by this much, with its bonus.
MARGIN_NATS = 2.0
# Live, the last words wait for the next frames, but no longer than this.
HELD_SECONDS = 1.2
_NO_LETTERS = dict.fromkeys(SILENT)


class Spot(NamedTuple):
    """`labels` spell a term in place of the frames from `start` to `end`, at a `cost` in nats.

    Its last label is heard at the frame `last`.
    """

    start: int
    last: int
    end: int
    form: str
    labels: tuple[int, ...]
    cost: float


class _Heard(NamedTuple):
    """A word of the greedy path, folded. Its frames are as for a `Spot`."""

    text: str
    has_capital: bool
    start: int
    last: int
    end: int


class Spotter:
    def __init__(self, vocabulary: Vocabulary, terms: TermList, frame_seconds: float) -> None:
        self._vocabulary, self._terms = vocabulary, terms.forms
        # With no LLM to tell, any word that was heard may be an ordinary one.
        self._is_ordinary = terms.is_ordinary if terms.tokenizer else bool
        self._forms, self._letters = terms.compiled(_spottable)
        self._fixed_nats = FIXED_NATS + log(1 + len(self._forms) / CHANCE_TERMS)
        self._held_frames = round(HELD_SECONDS / frame_seconds)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def find(self, frames: Frames, more_to_come: bool) -> tuple[list[Spot], int]:
        """The spots, and how many frames they cover. The rest must be given again, with more."""
        words = self._words(frames)
        spots = _without_wider(self._spots(frames, words))
        if not more_to_come:
            return spots, len(frames)
        recent = (
            w.start for w in words[-MOST_WORDS:] if w.start >= len(frames) - self._held_frames
        )
        covered = next(recent, len(frames))
        for spot in sorted(spots, reverse=True):
            if (
                spot.start < covered < spot.end
                and spot.start >= len(frames) - 2 * self._held_frames
            ):
                covered = spot.start
        return [spot for spot in spots if spot.end <= covered], covered

    def _words(self, frames: Frames) -> list[_Heard]:
        vocabulary, words = self._vocabulary, []
        runs = greedy_runs(frames, 0, vocabulary.blank)
        starts = [at for at, run in enumerate(runs) if vocabulary.starts_word[run.label] or not at]
        for first, end in pairwise([*starts, len(runs)]):
            if spoken := [at for at in range(first, end) if vocabulary.is_spoken[runs[at].label]]:
                written = vocabulary.spell([run.label for run in runs[first:end]])
                text, has_capital = script.squeeze(script.fold(written)), written != written.lower()
                last, following = runs[spoken[-1]], runs[spoken[-1] + 1 : spoken[-1] + 2]
                until = following[0].start if following else len(frames)
                words.append(_Heard(text, has_capital, runs[first].start, last.end - 1, until))
        return words

    def _spots(self, frames: Frames, words: list[_Heard]) -> Iterator[Spot]:
        surprisals = -np.append(0, frames.log_probs.max(axis=1)).cumsum()
        is_ordinary = cache(lambda word: self._is_ordinary(word.text))
        spans = []
        for first in range(len(words)):
            for end in range(first + 1, min(first + MOST_WORDS, len(words)) + 1):
                span = words[first:end]
                # Only the least sure word counts, or a long span would seem doubtful.
                doubt = -expm1(-max(surprisals[w.end] - surprisals[w.start] for w in span))
                if doubt >= LEAST_DOUBT:
                    cost = self._fixed_nats - SURPRISE_SHARE * log(doubt)
                    spans.append((span, cost + ORDINARY_NATS * all(map(is_ordinary, span))))
        heard = [_letters(script.join(word.text for word in span)) for span, _ in spans]
        table = process.cdist(
            heard, self._letters, scorer=fuzz.ratio, score_cutoff=LEAST_LIKENESS, dtype=np.uint8
        )
        for (span, cost), row in zip(spans, table, strict=True):
            alike = np.flatnonzero(row)
            for index in alike[np.argsort(row[alike], kind="stable")[-CLOSEST_TERMS:]].tolist():
                if spot := self._spot(frames, span, self._forms[index], cost):
                    yield spot

    def _spot(self, frames: Frames, span: list[_Heard], form: str, cost: float) -> Spot | None:
        heard = script.join(word.text for word in span)
        if form in heard:  # The search has it already, or else the model heard more than it.
            return None
        if heard.endswith("'s") and f"{form}'s" in self._terms:
            form += "'s"
        term, letters = self._terms[form], _letters(form).encode()
        if cost > term.bonus + MARGIN_NATS:
            return None
        part = frames[span[0].start : span[-1].end]
        cost += spelling_cost(
            part.log_probs,
            part.labels,
            alphabet_of(self._vocabulary),
            np.frombuffer(letters, np.uint8),
            EDIT_NATS / len(letters),
        )
        if cost > term.bonus + MARGIN_NATS:
            return None
        is_as_written = self._vocabulary.spoken(term.written) == form
        text = self._vocabulary.normalize(term.written) if is_as_written else form
        if span[0].has_capital:
            text = script.first_letter_cases(text)[0]
        labels = self._vocabulary.labels_for(text)
        spot = Spot(span[0].start, span[-1].last, span[-1].end, form, labels, cost)
        return spot if 0 < len(labels) <= spot.last + 1 - spot.start else None


def _without_wider(spots: Iterable[Spot]) -> list[Spot]:
    """Where spots of one term overlap, only the cheapest. The others would swallow a word."""
    kept: dict[str, list[Spot]] = {}
    for spot in sorted(spots, key=attrgetter("cost")):
        same = kept.setdefault(spot.form, [])
        if not any(spot.start < other.end and other.start < spot.end for other in same):
            same.append(spot)
    return [spot for same in kept.values() for spot in same]


def _spottable(terms: TermList) -> tuple[list[str], list[str]]:
    """The forms that are worth a look, and the letters of each."""
    forms = [
        form
        for form, term in terms.forms.items()
        if len(_letters(form)) >= SHORTEST_TERM
        and not term.is_inflected
        # In words, one number is only a few edits from another.
        and script.numbers(form) == script.numbers(term.written)
    ]
    return forms, list(map(_letters, forms))


def _letters(text: str) -> str:
    return text.translate(_NO_LETTERS)
