"""Gives words their capitals and marks: a small beam search over written forms.

The LLM chooses at each *open* boundary between two words. For a model that writes bare text, all
are open. For one that punctuates, only those where it has lapsed, or could not hear both sides.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.fusion.task import Task
from delayed_fusion.fusion.text_scorer import HISTORY_WORDS, TextScorer
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Stats, Word
from delayed_fusion.text.lapses import Lapses
from delayed_fusion.text.respelling import Unit

BEAM_WIDTH, MARGIN_NATS = 3, 4.0
# A form is final when this many more words have been read.
LAG_WORDS = 3
# Each mark is one more token to pay for, so the LLM alone would write too few.
MARK_NATS = {"": 0.0, ",": 0.5, ".": 0.25, "?": 0.5}
# A pause this long speaks for a mark.
PAUSE_SECONDS, PAUSE_NATS = 0.6, 2.0
# At the end of a window the model's own mark has this much more, and the pause has nothing.
OWN_MARK_NATS = 2.0
# Where the LLM is seldom asked, it has to read all its context anew each time.
_SHORT_HISTORY_WORDS = 24, 10
_STOPS = (".", "?")


class _Draft(NamedTuple):
    """The written form of each held unit, and the nats that are added to the LLM's score."""

    forms: tuple[str, ...]
    bonus: float = 0.0


class Punctuator:
    """Writes one stream's words. `held` are those whose form, or the mark after which, is open."""

    @classmethod
    def if_needed(
        cls,
        vocabulary: Vocabulary,
        options: Options,
        tokenizer: Tokenizer | None,
        public: bool = False,
    ) -> Self | None:
        """A model that punctuates gets one by default, and a bare one if it is asked for."""
        by_default = vocabulary.is_written and options.punctuate is None
        if not (
            by_default or (options.punctuate and (vocabulary.is_written or vocabulary.is_bare))
        ):
            return None
        scorer = None
        if tokenizer and (options.punctuate or options.fuses):
            prompt = script.punctuation_prompt(options.context)
            history = _SHORT_HISTORY_WORDS if vocabulary.is_written else HISTORY_WORDS
            scorer = TextScorer(tokenizer, prompt, options.share_cache, public, history)
        return cls(scorer, Lapses() if vocabulary.is_written else None)

    def __init__(self, scorer: TextScorer | None, lapses: Lapses | None) -> None:
        """With no `scorer`, no boundary is open. With no `lapses` to look for, all are."""
        self._scorer, self._lapses = scorer, lapses
        self.held: list[Unit] = []
        self._drafts = [_Draft(())]
        self._starts_sentence = True
        self._in_lapse = False
        self._window_end: float | None = None

    @property
    def stats(self) -> Stats:
        return self._scorer.stats if self._scorer else Stats()

    def push(self, units: list[Unit]) -> Task[list[Word]]:
        texts = [unit.text for unit in units]
        lapsed = self._lapses.find(texts) if self._lapses else [True] * len(units)
        scorer = self._scorer
        may_choose = scorer is not None and (not self._lapses or scorer.knows_language(texts))
        final: list[Word] = []
        for unit, is_lapsed in zip(units, lapsed, strict=True):
            self._in_lapse = may_choose and is_lapsed
            is_seam = self._passes_window_end(unit) and may_choose
            grown = [new for old in self._drafts for new in self._grow(old, unit, is_seam)]
            yield from self._choose(grown)
            self.held.append(unit)
            lag = LAG_WORDS if self._in_lapse or len(self._drafts) > 1 else 1
            final += self._release(len(self.held) - lag)
        return final

    def release(self) -> list[Word]:
        """More words follow in the same breath, so a model that punctuates has had its say."""
        is_open = self._in_lapse or len(self._drafts) > 1 or self._window_end is not None
        return [] if is_open or not self._lapses else self._release(len(self.held))

    def end_window(self, seconds: float) -> None:
        """The model has heard nothing past this time, so it took that for a sentence's end."""
        self._window_end = seconds if self._lapses else None

    def flush(self) -> Task[list[Word]]:
        """The speaker has stopped, perhaps for good, so the sentence ends."""
        if not self.held:
            return []
        stops = _STOPS if self._in_lapse else [script.full_stop(self.held[-1].text)]
        yield from self._choose([new for old in self._drafts for new in _marked(old, stops)])
        return self._release(len(self.held))

    def _passes_window_end(self, unit: Unit) -> bool:
        if self._window_end is None or unit.words[0].end <= self._window_end:
            return False
        self._window_end = None
        return bool(self.held)

    def _grow(self, draft: _Draft, unit: Unit, is_seam: bool) -> Iterator[_Draft]:
        text = unit.text
        capital, small = (text, text) if unit.fixed else script.first_letter_cases(text)
        cases, marked = [text], [draft]
        if is_seam:
            cases, marked = [small, text], list(_marked_anew(draft))
        elif self._in_lapse:
            pause = unit.words[0].start - self.held[-1].words[-1].end if self.held else 0
            extra = PAUSE_NATS * (pause >= PAUSE_SECONDS)
            cases, marked = [text, capital], list(_marked(draft, MARK_NATS, extra))
        for forms, bonus in marked:
            starts = script.is_sentence_end(forms[-1]) if forms else self._starts_sentence
            for form in dict.fromkeys([capital] if starts else cases):
                yield _Draft((*forms, form), bonus)

    def _choose(self, drafts: list[_Draft]) -> Task[None]:
        self._drafts = drafts
        if self._scorer and len(drafts) > 1:
            llm = yield from self._scorer([script.join(draft.forms) for draft in drafts])
            scores = {draft: score + draft.bonus for draft, score in zip(drafts, llm, strict=True)}
            ranked = sorted(scores, key=scores.__getitem__, reverse=True)[:BEAM_WIDTH]
            self._drafts = [d for d in ranked if scores[d] >= scores[ranked[0]] - MARGIN_NATS]

    def _release(self, count: int) -> list[Word]:
        if count <= 0:
            return []
        forms = self._drafts[0].forms[:count]
        self._drafts = [
            _Draft(draft.forms[count:], draft.bonus)
            for draft in self._drafts
            if draft.forms[:count] == forms
        ]
        written = script.split(script.join(forms))
        if self._scorer:
            self._scorer.commit(written)
        self._starts_sentence = script.is_sentence_end(written[-1])
        words = [word for unit in self.held[:count] for word in unit.words]
        del self.held[:count]
        return [replace(word, word=form) for word, form in zip(words, written, strict=True)]


def _marked(draft: _Draft, marks: Iterable[str], extra: float = 0.0) -> Iterator[_Draft]:
    """`draft` with each mark after its last word, unless it has no word or a mark already."""
    if not draft.forms or draft.forms[-1].endswith(tuple(script.MARKS)):
        yield draft
        return
    for mark in marks:
        bonus = draft.bonus + MARK_NATS.get(mark, 0) + extra * bool(mark)
        yield _Draft((*draft.forms[:-1], draft.forms[-1] + mark), bonus)


def _marked_anew(draft: _Draft) -> Iterator[_Draft]:
    """`draft` as it is, and with each other mark in place of a last full stop, comma or none."""
    *before, last = draft.forms
    word = last.removesuffix(".").removesuffix(",")
    for other in _marked(_Draft((*before, word), draft.bonus), MARK_NATS):
        yield other._replace(bonus=other.bonus + OWN_MARK_NATS * (other.forms == draft.forms))
