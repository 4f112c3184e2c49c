"""The search loop: extend, prune, and fuse if it is due."""

from dataclasses import dataclass
from math import inf, log
from operator import attrgetter

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import ModelError, RequestError
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative, Word, concatenate
from delayed_fusion.search import timing
from delayed_fusion.search.ctc import candidates, extend
from delayed_fusion.search.fusion import LanguageScore, Scoring
from delayed_fusion.search.hypothesis import Beam, Hypothesis, Words, distinct_words, shared_prefix
from delayed_fusion.search.nlm import History, Nlm
from delayed_fusion.search.triggers import TRIGGERS

# Past this many words the older half is made final, which bounds memory and the LLM's input.
MAX_OPEN_WORDS = 150


@dataclass(frozen=True, slots=True)
class Final:
    """Words that will not change, and their rivals if `nbest` is above 1."""

    words: tuple[Word, ...] = ()
    alternatives: tuple[Alternative, ...] = ()


class BeamSearch:
    """CTC prefix beam search over one stream, whose frames may come in any pieces."""

    beam: Beam
    _log_scale: float  # The log of what the beam's masses have been divided by.
    _silent: bool

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        tokenizer: Tokenizer | None = None,
        frame_seconds: float = 0.02,
        nlm: Nlm | None = None,
    ) -> None:
        self.language = LanguageScore(options, tokenizer)
        self._vocabulary = vocabulary
        self._options = options
        self._frame_seconds = frame_seconds
        self._trigger = TRIGGERS[options.fusion if options.uses_llm else "none"](
            options, self.language
        )
        self._final = Final()
        weights = options.nlm_weight, options.nlm_bonus
        self._restart(
            History((nlm, *weights), None, vocabulary.blank) if nlm and weights[0] else None
        )

    def advance(self, log_probs: Floats, first_frame: int) -> Scoring[None]:
        """Take [frames, labels] log-probabilities."""
        self._check(log_probs)
        vocabulary, language, trigger = self._vocabulary, self.language, self._trigger
        margin = self._options.margin if self._options.beam > 1 else 0.0
        for frame, labels in enumerate(candidates(log_probs, margin), first_frame):
            silent = len(labels) == 1 and labels[0][0] == vocabulary.blank
            if silent and self._silent:  # A second sure blank changes no rank.
                self._log_scale += log(labels[0][1])
                continue
            self._silent = silent

            self._log_scale += log(self.beam[0].mass)
            self.beam = extend(self.beam, frame, labels, vocabulary, language.finish_word)
            if trigger.before_pruning and any(h.words.unscored for h in self.beam):
                yield from language.fuse(distinct_words(self.beam))
            self._prune()
            if trigger.due(self.beam, frame):
                yield from self._fuse()

            if self.beam[0].words.count > MAX_OPEN_WORDS:
                yield from self._decide(MAX_OPEN_WORDS // 2)

    def settle(self, before_frame: float) -> Scoring[None]:
        """Make final the words that all agree on, and decide those that end before a frame."""
        best = self.beam[0]
        finished = timing.by_word(best.marks, self._vocabulary)[: best.words.count]
        yield from self._decide(sum(marks[-1][3] < before_frame for marks in finished))

    def finish(self, end_of_sentence: bool = True) -> Scoring[None]:
        """Make every word final. The search can go on, with these words as its context."""
        merged: dict[Words, Hypothesis] = {}
        for old in self.beam:
            words = self.language.finish_word(old.words, old.word) if old.word else old.words
            merged.setdefault(
                words, Hypothesis(words, "", 0.0, {}, old.marks, old.history)
            ).mass += old.mass
        self.beam = list(merged.values())
        wanted = self._options.nbest
        if len(self.beam) > 1 or (wanted > 1 and self.beam[0].words.count):
            yield from self.language.fuse(list(merged), end_of_sentence, self._words_to_skip())
        self._prune(margin=inf)

        scale = self._log_scale
        alternatives = [
            Alternative(h.words.text, h.score + scale, log(h.mass) + scale, h.words.llm)
            for h in self.beam[:wanted]
        ]
        self._emit(self.beam[0].words.count, alternatives)
        self.language.commit(self.beam[0].words.text.split())
        self._restart(self.beam[0].history)

    def take_final(self) -> Final:
        """What has become final since the last call."""
        final, self._final = self._final, Final()
        return final

    @property
    def open_text(self) -> str:
        """The best guess at what follows the final words. A space ends it if its last word has."""
        best = self.beam[0]
        return f"{best.words.text} {best.word}"

    def _restart(self, history: History | None) -> None:
        if history:
            history.bias = 0.0
        self.beam = [Hypothesis(Words(), "", 1.0, {}, None, history)]
        self._log_scale = 0.0
        self._silent = False
        self._trigger.restart()

    def _prune(self, margin: float | None = None) -> None:
        beam, language = self.beam, self.language
        for h in beam:
            h.score = log(h.mass) + h.words.bias
            if h.history:
                h.score += h.history.bias
            if h.word:
                h.score += language.word_bias + language.letter_bias * len(h.word)
        if len(beam) > 1:
            beam.sort(key=attrgetter("score"), reverse=True)
            floor = beam[0].score - (margin or self._options.margin)
            self.beam = [h for h in beam[: self._options.beam] if h.score >= floor]

    def _fuse(self) -> Scoring[None]:
        yield from self.language.fuse(distinct_words(self.beam))
        self._prune()
        if reach := self._lookahead_words:
            winners: dict[tuple[str, ...], Words] = {}
            self.beam = [
                h
                for h in self.beam
                if winners.setdefault(tuple(h.words.text.split()[-reach:]), h.words) is h.words
            ]

    def _decide(self, count: int) -> Scoring[None]:
        """Make at least the best hypothesis's first `count` words final."""
        if self._agreed() < count:
            if any(h.words.unscored for h in self.beam):
                yield from self._fuse()
            chosen = self.beam[0].words.text.split()[:count]
            self.beam = [h for h in self.beam if h.words.text.split()[: len(chosen)] == chosen]
        if count := self._agreed():
            final = self.beam[0].words.text.split()[:count]
            self._emit(count, [Alternative(" ".join(final))])
            for h in self.beam:
                cut = timing.by_word(h.marks, self._vocabulary)[count - 1][-1]
                h.marks = timing.after(h.marks, cut)
            self.language.commit(final, distinct_words(self.beam))
            self._trigger.restart()

    def _emit(self, count: int, alternatives: list[Alternative]) -> None:
        marks = timing.by_word(self.beam[0].marks, self._vocabulary)[:count]
        words = [timing.timed(word, self._vocabulary, self._frame_seconds) for word in marks]
        rivals = (
            concatenate(self._final.alternatives, tuple(alternatives))
            if self._options.nbest > 1
            else ()
        )
        self._final = Final((*self._final.words, *words), rivals)

    def _agreed(self) -> int:
        return shared_prefix([words.text.split() for words in distinct_words(self.beam)])

    @property
    def _lookahead_words(self) -> int | None:
        return self._trigger.lookahead_words if self._options.nbest == 1 else None

    def _words_to_skip(self) -> int:
        """How many of the last words are too far past every doubt to bear on it."""
        if not (reach := self._lookahead_words):
            return 0
        return max(0, shared_prefix([h.words.text.split()[::-1] for h in self.beam]) - reach)

    def _check(self, log_probs: Floats) -> None:
        if log_probs.ndim != 2 or log_probs.shape[1] != len(self._vocabulary):
            expected = f"[frames, {len(self._vocabulary)}]"
            raise RequestError(
                f"expected log-probabilities of shape {expected}, got {list(log_probs.shape)}"
            )
        if not np.isfinite(log_probs.max(axis=1)).all():
            raise ModelError("the acoustic log-probabilities hold NaN or infinity")
