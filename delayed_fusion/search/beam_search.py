"""The frame-synchronous loop: extend, prune, and fuse if it is due."""

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative
from delayed_fusion.search.beam import CtcBeam
from delayed_fusion.search.driver import drive_one
from delayed_fusion.search.fused import FusedSearch
from delayed_fusion.search.hypothesis import agreed_words
from delayed_fusion.search.nlm import Lstm
from delayed_fusion.search.tables import Wake
from delayed_fusion.search.text_scorer import Scoring

# Past this many words the older half is made final, which bounds memory and the LLM's input.
MAX_OPEN_WORDS = 150


class BeamSearch(FusedSearch[CtcBeam]):
    """CTC prefix beam search over one stream, whose frames may come in any pieces."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        tokenizer: Tokenizer | None = None,
        frame_seconds: float = 0.02,
        nlm: Lstm | None = None,
    ) -> None:
        super().__init__(vocabulary, options, tokenizer, frame_seconds)
        self.beam = CtcBeam(vocabulary, options, self.language, nlm)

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
        yield from self._conclude(end_of_sentence)
        self._emit(beam.words(self._frame_seconds), beam.alternatives(wanted) if wanted > 1 else [])
        self.language.restart()
        beam.restart()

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


def compile_search() -> None:
    """Run every compiled function once. The first time on a machine takes ten seconds."""
    search = BeamSearch(Vocabulary(["", " a"], 0), Options(fusion="none"))
    frames = np.log(np.array([[0.1, 0.9], [0.9, 0.1]] * 2, np.float32))
    for step in (search.advance(frames, 0), search.settle(1), search.finish()):
        drive_one(step, lambda _: [])
