"""The search loop: extend, prune, and fuse if it is due."""

from dataclasses import dataclass

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import ModelError, RequestError
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative, Word, concatenate
from delayed_fusion.search.beam import CtcBeam
from delayed_fusion.search.driver import drive_one
from delayed_fusion.search.fusion import LanguageScore
from delayed_fusion.search.hypothesis import Words, agreed_words, shared_prefix
from delayed_fusion.search.nlm import Lstm
from delayed_fusion.search.tables import Wake
from delayed_fusion.search.text_scorer import Scoring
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

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        tokenizer: Tokenizer | None = None,
        frame_seconds: float = 0.02,
        nlm: Lstm | None = None,
    ) -> None:
        self.language = LanguageScore(options, tokenizer)
        self.beam = CtcBeam(vocabulary, options, self.language, nlm)
        self._labels = len(vocabulary)
        self._options = options
        self._frame_seconds = frame_seconds
        self._trigger = TRIGGERS[options.fusion if options.fuses else "none"](
            options, self.language
        )
        self._lookahead_words = self._trigger.lookahead_words if options.nbest == 1 else None
        self._final = Final()

    def advance(self, log_probs: Floats, first_frame: int) -> Scoring[None]:
        """Take [frames, labels] log-probabilities."""
        log_probs, peaks = self._checked(log_probs)
        beam, trigger, done = self.beam, self._trigger, 0
        while done < len(log_probs):
            # Extend and prune, frame after frame, until the trigger may have something to say.
            wake = Wake(trigger.before_pruning, trigger.on_words, trigger.alarm, MAX_OPEN_WORDS)
            taken, woken = beam.run(log_probs[done:], peaks[done:], first_frame + done, wake)
            done += taken
            if woken and trigger.due(beam, first_frame + done - 1):
                yield from self._fuse()
            if woken and beam.best_count > MAX_OPEN_WORDS:
                yield from self._decide(MAX_OPEN_WORDS // 2)

    def settle(self, before_seconds: float) -> Scoring[None]:
        """Make final the words that all agree on, and decide those that end before a time."""
        words = self.beam.words(self._frame_seconds)
        yield from self._decide(sum(word.end <= before_seconds for word in words))

    def finish(self, end_of_sentence: bool = True) -> Scoring[None]:
        """Make every word final. The search can go on, with these words as its context."""
        beam, wanted = self.beam, self._options.nbest
        beam.close()
        if self._options.fuses:
            rivals = beam.rivals()
            if len(rivals) > 1 or (wanted > 1 and rivals[0].count):
                skipped = self._words_to_skip(rivals)
                scores = yield from self.language.score(rivals, end_of_sentence, skipped)
                beam.rescore(scores, margin=False)
        self._emit(beam.words(self._frame_seconds), beam.alternatives(wanted) if wanted > 1 else [])
        self.language.restart()
        beam.restart()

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

    def _decide(self, count: int) -> Scoring[None]:
        """Make at least the best hypothesis's first `count` words final."""
        beam = self.beam
        if agreed_words(rivals := beam.rivals()) < count:
            if self._options.fuses and any(words.unscored for words in rivals):
                yield from self._fuse()
            chosen = beam.rivals()[0].text.split()[:count]
            beam.keep(lambda text: text.split()[: len(chosen)] == chosen)
        if count := agreed_words(beam.rivals()):
            words = beam.words(self._frame_seconds)[:count]
            self._emit(words, [Alternative(" ".join(word.word for word in words))])
            beam.drop_words(count)

    def _emit(self, words: list[Word], alternatives: list[Alternative]) -> None:
        rivals = self._final.alternatives
        if self._options.nbest > 1:
            rivals = concatenate(rivals, tuple(alternatives))
        self._final = Final((*self._final.words, *words), rivals)
        self.language.commit([word.word for word in words])
        self._trigger.restart()

    def _words_to_skip(self, rivals: list[Words]) -> int:
        """How many of the last words are too far past every doubt to bear on it."""
        if not (reach := self._lookahead_words):
            return 0
        return max(0, shared_prefix([words.text.split()[::-1] for words in rivals]) - reach)

    def _checked(self, log_probs: Floats) -> tuple[Floats, Floats]:
        """The frames in the one layout that the search is compiled for, and each one's best."""
        if log_probs.ndim != 2 or log_probs.shape[1] != self._labels:
            raise RequestError(
                f"expected log-probabilities of shape [frames, {self._labels}],"
                f" got {list(log_probs.shape)}"
            )
        log_probs = np.require(log_probs, np.float32, ["C", "W"])
        peaks = log_probs.max(axis=1)
        # The best label of a true distribution is never far below 0, and the masses rely on it.
        if not (np.abs(peaks) < 30).all():
            raise ModelError("the acoustic log-probabilities are NaN, infinite or out of range")
        return log_probs, peaks


def compile_search() -> None:
    """Run every compiled function once. The first time on a machine takes ten seconds."""
    search = BeamSearch(Vocabulary(["", " a"], 0), Options(fusion="none"))
    frames = np.log(np.array([[0.1, 0.9], [0.9, 0.1]] * 2, np.float32))
    for step in (search.advance(frames, 0), search.settle(1), search.finish()):
        drive_one(step, lambda _: [])
