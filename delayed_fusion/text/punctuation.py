"""Restores case and punctuation: a small beam search over written forms, scored by the LLM."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.fusion.task import Task
from delayed_fusion.fusion.text_scorer import TextScorer
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Stats, Word
from delayed_fusion.text.respelling import Unit

BEAM_WIDTH, MARGIN_NATS = 3, 4.0
# A form is final when this many more words have been read.
LAG_WORDS = 3
# Each mark is one more token to pay for, so the LLM alone would write too few.
MARK_NATS = {"": 0.0, ",": 0.5, ".": 0.25, "?": 0.5}
# A pause this long speaks for a mark.
PAUSE_SECONDS, PAUSE_NATS = 0.6, 2.0
_STOPS = (".", "?")


class _Draft(NamedTuple):
    """The written form of each held unit, and the nats that are added to the LLM's score."""

    forms: tuple[str, ...]
    bonus: float = 0.0


class Punctuator:
    """Writes one stream's words. `held` are those whose form, or the mark after which, is open."""

    @classmethod
    def if_needed(
        cls, vocabulary: Vocabulary, options: Options, tokenizer: Tokenizer, public: bool = False
    ) -> Self | None:
        """None unless it is asked for, and the model writes neither capitals nor marks."""
        if not (options.punctuate and vocabulary.is_bare):
            return None
        prompt = script.punctuation_prompt(options.context)
        return cls(TextScorer(tokenizer, prompt, options.share_cache, public))

    def __init__(self, scorer: TextScorer) -> None:
        self._scorer = scorer
        self.held: list[Unit] = []
        self._drafts = [_Draft(())]
        self._starts_sentence = True

    @property
    def stats(self) -> Stats:
        return self._scorer.stats

    def push(self, units: Iterable[Unit]) -> Task[list[Word]]:
        final: list[Word] = []
        for unit in units:
            yield from self._choose([new for old in self._drafts for new in self._grow(old, unit)])
            self.held.append(unit)
            if len(self.held) > LAG_WORDS:
                final += self._release(1)
        return final

    def flush(self) -> Task[list[Word]]:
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

    def _choose(self, drafts: list[_Draft]) -> Task[None]:
        llm = yield from self._scorer([script.join(draft.forms) for draft in drafts])
        scores = {draft: score + draft.bonus for draft, score in zip(drafts, llm, strict=True)}
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)[:BEAM_WIDTH]
        self._drafts = [d for d in ranked if scores[d] >= scores[ranked[0]] - MARGIN_NATS]

    def _release(self, count: int) -> list[Word]:
        forms = self._drafts[0].forms[:count]
        self._drafts = [
            _Draft(draft.forms[count:], draft.bonus)
            for draft in self._drafts
            if draft.forms[:count] == forms
        ]
        written = script.split(script.join(forms))
        self._scorer.commit(written)
        self._starts_sentence = written[-1].endswith(_STOPS)
        words = [word for unit in self.held[:count] for word in unit.words]
        del self.held[:count]
        return [replace(word, word=form) for word, form in zip(words, written, strict=True)]


def _marked(draft: _Draft, marks: Iterable[str], extra: float = 0.0) -> Iterator[_Draft]:
    """`draft` with each mark after its last word, unless it has no word or a mark already."""
    if not draft.forms or draft.forms[-1].endswith(tuple(script.PUNCTUATION)):
        yield draft
        return
    for mark in marks:
        bonus = draft.bonus + MARK_NATS[mark] + extra * bool(mark)
        yield _Draft((*draft.forms[:-1], draft.forms[-1] + mark), bonus)
