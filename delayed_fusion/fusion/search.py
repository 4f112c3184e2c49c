"""What the frame-synchronous and the label-synchronous search share: all that concerns the LLM."""

from dataclasses import dataclass, replace

import numpy as np

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import ModelError
from delayed_fusion.fusion.beam import Beam, shared_prefix
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.task import Task
from delayed_fusion.fusion.triggers import TRIGGERS
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative, Word, concatenate


@dataclass(frozen=True, slots=True)
class Final:
    """Words that will not change, and their N-best list if `nbest` is above 1."""

    words: tuple[Word, ...] = ()
    alternatives: tuple[Alternative, ...] = ()


class FusedSearch[AnyBeam: Beam]:
    """The base of a search with delayed fusion. A subclass extends and prunes `beam`."""

    beam: AnyBeam

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        language: LanguageScore,
        frame_seconds: float,
    ) -> None:
        self._vocabulary = vocabulary
        self._options = options
        self._language = language
        self._frame_seconds = frame_seconds
        self._trigger = TRIGGERS[options.fusion if options.fuses else "none"](options, language)
        self._lookahead_words = self._trigger.lookahead_words if options.nbest == 1 else None
        self._final = Final()

    def take_final(self) -> Final:
        """What has become final since the last call."""
        final, self._final = self._final, Final()
        return final

    def _fuse(self) -> Task[None]:
        """Have the LLM score every prefix, and prune."""
        texts = [prefix.text for prefix in self.beam.prefixes()]
        self.beam.rescore((yield from self._language.score(texts)))
        if count := self._lookahead_words:  # Of prefixes that end alike, only the best stays.
            best: dict[str, str] = {}
            self.beam.keep(lambda text: best.setdefault(_ending(text, count), text) == text)

    def _rank_finished(self, end_of_sentence: bool, continues: bool = False) -> Task[None]:
        """Rank hypotheses whose words have all ended.

        The beam `continues` a phrase if earlier words of that have been made final.
        """
        if not self._options.fuses:
            return
        texts = [prefix.text for prefix in self.beam.prefixes()]
        if len(texts) > 1 or (self._options.nbest > 1 and (texts[0] or continues)):
            skipped = self._words_to_skip(texts)
            scores = yield from self._language.score(texts, end_of_sentence, skipped)
            self.beam.rescore(scores, margin=False)

    def _emit(
        self, words: list[Word], alternatives: list[Alternative], written: list[Word] | None = None
    ) -> None:
        """Make words final. The LLM goes on from `words`, and the user gets them as `written`."""
        nbest = concatenate(self._final.alternatives, tuple(map(_written, alternatives)))
        self._final = Final((*self._final.words, *(written or words)), nbest)
        self._language.commit([word.word for word in words])
        self._trigger.restart()

    def _words_to_skip(self, texts: list[str]) -> int:
        """How many of the last words are too far past every difference to bear on it."""
        if not self._lookahead_words:
            return 0
        shared = shared_prefix([script.split(text)[::-1] for text in texts])
        return max(0, shared - self._lookahead_words)


def checked_peaks(log_probs: Floats) -> Floats:
    """Each frame's best log-probability."""
    peaks: Floats = log_probs.max(axis=1)
    # The best label of a true distribution is never far below 0, and the masses rely on it.
    if not np.abs(peaks).max(initial=0) < 30:
        raise ModelError("the acoustic log-probabilities are NaN, infinite or out of range")
    return peaks


def _ending(text: str, words: int) -> str:
    return script.fold(script.join(script.split(text)[-words:]))


def _written(alternative: Alternative) -> Alternative:
    return replace(alternative, text=script.write([alternative.text]))
