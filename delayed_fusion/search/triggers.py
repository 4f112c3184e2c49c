"""When to call the LLM. A new schedule is one class here, and one name in `Options.fusion`."""

from delayed_fusion.options import Fusion, Options
from delayed_fusion.search.fusion import LanguageScore
from delayed_fusion.search.hypothesis import Beam, distinct_words, shared_prefix


class Trigger:
    """Never fires, so the LLM sees only finished hypotheses: N-best rescoring."""

    before_pruning = False
    """Score every candidate of every frame."""

    lookahead_words: int | None = None
    """Rivals that go on with this many of the same words are taken to be decided."""

    def __init__(self, options: Options, language: LanguageScore) -> None:
        self.options = options
        self.language = language
        self.restart()

    def restart(self) -> None:
        """Words have left the beam, because they are final."""

    def due(self, beam: Beam, frame: int) -> bool:
        return False


class Shallow(Trigger):
    before_pruning = True


class Shortest(Trigger):
    """When the shortest re-tokenized hypothesis has grown."""

    def restart(self) -> None:
        self._longest = 0

    def due(self, beam: Beam, frame: int) -> bool:
        shortest = min(map(self.language.token_count, distinct_words(beam)))
        grown, self._longest = shortest > self._longest, max(shortest, self._longest)
        return grown


class Interval(Trigger):
    """Every `interval` frames, if a hypothesis has changed."""

    _period = 0

    def due(self, beam: Beam, frame: int) -> bool:
        period, last = frame // self.options.interval, self._period
        self._period = period
        return period > last and any(hypothesis.words.unscored for hypothesis in beam)


class Adaptive(Trigger):
    """When waiting would cost more than a call, or would let pruning guess.

    Each word that follows a doubt is scored once for each rival, so a doubt is cheapest to
    decide soon. While there is none, the LLM is left alone.
    """

    lookahead_words = 2
    wasted_words = 24
    crowded_share = 0.75

    def due(self, beam: Beam, frame: int) -> bool:
        if len(beam) == 1:
            return False
        rivals = distinct_words(beam)
        fresh = [words for words in rivals if words.unscored]
        if len(fresh) < 2:
            return False
        if len(beam) >= self.options.beam and len(fresh) >= self.crowded_share * len(beam):
            return True
        texts = [words.text.split() for words in rivals]
        agreed = shared_prefix(texts)
        return (
            sum(min(words.unscored, words.count - agreed) for words in fresh) >= self.wasted_words
        )


TRIGGERS: dict[Fusion, type[Trigger]] = {
    "adaptive": Adaptive,
    "shortest": Shortest,
    "interval": Interval,
    "rescore": Trigger,
    "shallow": Shallow,
    "none": Trigger,
}
