"""Restores case and punctuation: a small beam search over written forms, scored by the LLM."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from delayed_fusion.acoustic.vocabulary import MARKS
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Word
from delayed_fusion.search.text_scorer import Scoring, TextScorer
from delayed_fusion.text.respelling import Unit

BEAM, MARGIN_NATS = 3, 4.0
# A form is final when this many more words have been read.
LAG_WORDS = 3
# Each mark is one more token to pay for, so the LLM alone would write too few.
MARK_NATS = {"": 0.0, ",": 0.5, ".": 0.25, "?": 0.5}
# A pause this long speaks for a mark.
PAUSE_SECONDS, PAUSE_NATS = 0.6, 2.0
# The first line of a web page is often a heading, with a capital on every word.
PROMPT = "This is what was said."
_STOPS = (".", "?")


class _Draft(NamedTuple):
    """The written form of each held unit, and the nats that are added to the LLM's score."""

    forms: tuple[str, ...]
    bonus: float = 0.0


class Punctuator:
    """`held` are the units whose form, or the mark after which, is still open."""

    def __init__(self, options: Options, tokenizer: Tokenizer) -> None:
        self.scorer = TextScorer(tokenizer, options.context or PROMPT, options.share_cache)
        self.held: list[Unit] = []
        self._drafts = [_Draft(())]
        self._starts_sentence = True

    def push(self, units: Iterable[Unit]) -> Scoring[list[Word]]:
        final: list[Word] = []
        for unit in units:
            yield from self._choose([new for old in self._drafts for new in self._grow(old, unit)])
            self.held.append(unit)
            if len(self.held) > LAG_WORDS:
                final += self._release(1)
        return final

    def flush(self) -> Scoring[list[Word]]:
        """The speaker has stopped, perhaps for good, so the sentence ends."""
        if not self.held:
            return []
        yield from self._choose([new for old in self._drafts for new in _marked(old, _STOPS)])
        return self._release(len(self.held))

    def _grow(self, draft: _Draft, unit: Unit) -> Iterator[_Draft]:
        text = unit.text
        capital = text[0].upper() + text[1:]
        if unit.fixed or capital.lower() != text.lower():  # Such as ß, whose capital is SS.
            capital = text
        paused = self.held and unit.words[0].start - self.held[-1].words[-1].end >= PAUSE_SECONDS
        for forms, bonus in _marked(draft, MARK_NATS, PAUSE_NATS * bool(paused)):
            if forms[-1].endswith(_STOPS) if forms else self._starts_sentence:
                yield _Draft((*forms, capital), bonus)
            else:
                yield _Draft((*forms, text), bonus)
                if capital != text:
                    yield _Draft((*forms, capital), bonus)

    def _choose(self, drafts: list[_Draft]) -> Scoring[None]:
        llm = yield from self.scorer([" ".join(draft.forms) for draft in drafts])
        scores = {draft: score + draft.bonus for draft, score in zip(drafts, llm, strict=True)}
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)[:BEAM]
        self._drafts = [d for d in ranked if scores[d] >= scores[ranked[0]] - MARGIN_NATS]

    def _release(self, count: int) -> list[Word]:
        forms = self._drafts[0].forms[:count]
        self._drafts = [
            _Draft(draft.forms[count:], draft.bonus)
            for draft in self._drafts
            if draft.forms[:count] == forms
        ]
        written = " ".join(forms).split()
        self.scorer.commit(written)
        self._starts_sentence = written[-1].endswith(_STOPS)
        words = [word for unit in self.held[:count] for word in unit.words]
        del self.held[:count]
        return [replace(word, word=form) for word, form in zip(words, written, strict=True)]


def _marked(draft: _Draft, marks: Iterable[str], extra: float = 0.0) -> Iterator[_Draft]:
    """`draft` with each mark after its last word, unless it has no word or a mark already."""
    if not draft.forms or draft.forms[-1].endswith(tuple(MARKS)):
        yield draft
        return
    for mark in marks:
        bonus = draft.bonus + MARK_NATS[mark] + extra * bool(mark)
        yield _Draft((*draft.forms[:-1], draft.forms[-1] + mark), bonus)
