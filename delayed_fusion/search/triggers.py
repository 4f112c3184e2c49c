"""When to call the LLM. A new schedule is one class here, and one name in `Options.fusion`."""

from delayed_fusion.options import Fusion, Options
from delayed_fusion.search.fusion import LanguageScore
from delayed_fusion.search.hypothesis import Contest, agreed_words


class Trigger:
    """Never fires, so the LLM sees only finished hypotheses: N-best rescoring."""

    before_pruning = False
    """Ask `due` before pruning, whenever a candidate has unscored words."""

    on_words = False
    """Ask `due` whenever the set of finished words in the beam has changed."""

    alarm = 2**62
    """Ask `due` at this step."""

    lookahead_words: int | None = None
    """Rivals that go on with this many of the same words are taken to be decided."""

    def __init__(self, options: Options, language: LanguageScore) -> None:
        self.options = options
        self.language = language
        self.restart()

    def restart(self) -> None:
        """Words have left the beam, because they are final."""

    def due(self, beam: Contest, step: int) -> bool:
        return False


class Shallow(Trigger):
    """On every candidate, before pruning."""

    before_pruning = True

    def due(self, beam: Contest, step: int) -> bool:
        return any(words.unscored for words in beam.rivals())


class Shortest(Trigger):
    """When the shortest re-tokenized hypothesis has grown."""

    on_words = True

    def restart(self) -> None:
        self._longest = 0

    def due(self, beam: Contest, step: int) -> bool:
        shortest = min(map(self.language.token_count, beam.rivals()))
        grown, self._longest = shortest > self._longest, max(shortest, self._longest)
        return grown


class Interval(Trigger):
    """Every `interval` steps, if a hypothesis has changed."""

    def __init__(self, options: Options, language: LanguageScore) -> None:
        super().__init__(options, language)
        self.alarm = min(options.interval, self.alarm)

    def due(self, beam: Contest, step: int) -> bool:
        if step < self.alarm:
            return False
        self.alarm = step + self.options.interval - step % self.options.interval
        return any(words.unscored for words in beam.rivals())


class Adaptive(Trigger):
    """When waiting would cost more than a call, or would let pruning guess.

    Each word that follows a doubt is scored once for each rival, so a doubt is cheapest to
    decide soon. While there is none, the LLM is left alone.
    """

    on_words = True
    lookahead_words = 1
    wasted_words = 20
    crowded_share = 0.75

    def due(self, beam: Contest, step: int) -> bool:
        rivals = beam.rivals()
        fresh = [words for words in rivals if words.unscored]
        if len(fresh) < 2:
            return False
        if len(fresh) >= self.crowded_share * self.options.beam and len(beam) >= self.options.beam:
            return True
        agreed = agreed_words(rivals)
        wasted = sum(min(words.unscored, words.count - agreed) for words in fresh)
        return wasted >= self.wasted_words


TRIGGERS: dict[Fusion, type[Trigger]] = {
    "adaptive": Adaptive,
    "shortest": Shortest,
    "interval": Interval,
    "rescore": Trigger,
    "shallow": Shallow,
    "none": Trigger,
}
