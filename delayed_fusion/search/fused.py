"""What the frame-synchronous and the label-synchronous search share: all that concerns the LLM."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import ModelError, RequestError
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative, Word, concatenate
from delayed_fusion.search.fusion import LanguageScore
from delayed_fusion.search.hypothesis import Contest, Words, shared_prefix
from delayed_fusion.search.text_scorer import Scoring
from delayed_fusion.search.triggers import TRIGGERS

Beam = TypeVar("Beam", bound=Contest)


@dataclass(frozen=True, slots=True)
class Final:
    """Words that will not change, and their rivals if `nbest` is above 1."""

    words: tuple[Word, ...] = ()
    alternatives: tuple[Alternative, ...] = ()


class FusedSearch(Generic[Beam]):
    beam: Beam

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        tokenizer: Tokenizer | None,
        frame_seconds: float,
    ) -> None:
        self.language = LanguageScore(options, tokenizer)
        self._vocabulary = vocabulary
        self._options = options
        self._frame_seconds = frame_seconds
        self._trigger = TRIGGERS[options.fusion if options.fuses else "none"](
            options, self.language
        )
        self._lookahead_words = self._trigger.lookahead_words if options.nbest == 1 else None
        self._final = Final()

    def take_final(self) -> Final:
        """What has become final since the last call."""
        final, self._final = self._final, Final()
        return final

    def _fuse(self) -> Scoring[None]:
        self.beam.rescore((yield from self.language.score(self.beam.rivals())))
        if reach := self._lookahead_words:
            winners: dict[tuple[str, ...], str] = {}
            self.beam.keep(
                lambda text: winners.setdefault(tuple(text.split()[-reach:]), text) == text
            )

    def _conclude(self, end_of_sentence: bool) -> Scoring[None]:
        """Rank hypotheses whose words have all ended."""
        if self._options.fuses:
            rivals = self.beam.rivals()
            if len(rivals) > 1 or (self._options.nbest > 1 and rivals[0].count):
                skipped = self._words_to_skip(rivals)
                scores = yield from self.language.score(rivals, end_of_sentence, skipped)
                self.beam.rescore(scores, margin=False)

    def _emit(
        self, words: list[Word], alternatives: list[Alternative], written: list[Word] | None = None
    ) -> None:
        """The LLM goes on from `words`. The user gets them as `written`, if that is given."""
        rivals = self._final.alternatives
        if self._options.nbest > 1:
            rivals = concatenate(rivals, tuple(alternatives))
        self._final = Final((*self._final.words, *(written or words)), rivals)
        self.language.commit([word.word for word in words])
        self._trigger.restart()

    def _words_to_skip(self, rivals: list[Words]) -> int:
        """How many of the last words are too far past every doubt to bear on it."""
        if not (reach := self._lookahead_words):
            return 0
        return max(0, shared_prefix([words.text.split()[::-1] for words in rivals]) - reach)

    def _checked(self, log_probs: Floats) -> tuple[Floats, Floats]:
        """The frames in the one layout that the search is compiled for, and each one's best."""
        if log_probs.ndim != 2 or log_probs.shape[1] != len(self._vocabulary):
            raise RequestError(
                f"expected log-probabilities of shape [frames, {len(self._vocabulary)}],"
                f" got {list(log_probs.shape)}"
            )
        log_probs = np.require(log_probs, np.float32, ["C", "W"])
        peaks = log_probs.max(axis=1)
        # The best label of a true distribution is never far below 0, and the masses rely on it.
        if not (np.abs(peaks) < 30).all():
            raise ModelError("the acoustic log-probabilities are NaN, infinite or out of range")
        return log_probs, peaks
