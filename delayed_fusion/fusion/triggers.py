"""When to call the LLM. A new schedule is one class here, and one name in `Options.fusion`."""

import math

from delayed_fusion.fusion.beam import Beam, agreed_words
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.options import Fusion, Options


class Trigger:
    """Says when fusion is `due`. Its attributes say when a search needs to ask.

    This base never fires, so the LLM sees only finished hypotheses: N-best rescoring.
    """

    before_pruning = False
    """Ask `due` before pruning, whenever a candidate has unscored words."""

    on_words = False
    """Ask `due` whenever the set of finished words in the beam has changed."""

    least_unscored = 0, 0
    """But only if so many prefixes have unscored words, or several have so many between them."""

    next_step = 2**62
    """Ask `due` at this step."""

    lookahead_words: int | None = None
    """Of scored prefixes that end in this many of the same words, only the best is kept."""

    def __init__(self, options: Options, language: LanguageScore) -> None:
        self.options = options
        self.language = language
        self.restart()

    def restart(self) -> None:
        """Words have left the beam, because they are final."""

    def due(self, beam: Beam, step: int) -> bool:
        return False


class Shallow(Trigger):
    """On every candidate, before pruning."""

    before_pruning = True

    def due(self, beam: Beam, step: int) -> bool:
        return any(prefix.unscored for prefix in beam.prefixes())


class Shortest(Trigger):
    """When the shortest re-tokenized hypothesis has grown."""

    on_words = True

    def restart(self) -> None:
        self._longest = 0

    def due(self, beam: Beam, step: int) -> bool:
        shortest = min(map(self.language.token_count, beam.prefixes()))
        grown, self._longest = shortest > self._longest, max(shortest, self._longest)
        return grown


class Interval(Trigger):
    """Every `interval` steps, if a hypothesis has changed."""

    def __init__(self, options: Options, language: LanguageScore) -> None:
        super().__init__(options, language)
        self.next_step = min(options.interval, self.next_step)

    def due(self, beam: Beam, step: int) -> bool:
        if step < self.next_step:
            return False
        self.next_step = step + self.options.interval - step % self.options.interval
        return any(prefix.unscored for prefix in beam.prefixes())


class Adaptive(Trigger):
    """When prefixes that differ fill the beam, or have grown long.

    In a full beam, pruning must choose among them without the LLM. And each word after a
    difference is scored once for each prefix, so it is cheapest to choose soon. While there is
    only one prefix, the LLM is not called.
    """

    on_words = True
    lookahead_words = 1
    wasted_words = 20
    crowded_share = 0.75

    def __init__(self, options: Options, language: LanguageScore) -> None:
        super().__init__(options, language)
        self._crowd = math.ceil(self.crowded_share * options.beam)
        self.least_unscored = max(2, self._crowd), self.wasted_words

    def due(self, beam: Beam, step: int) -> bool:
        prefixes = beam.prefixes()
        fresh = [prefix for prefix in prefixes if prefix.unscored]
        if len(fresh) < 2:
            return False
        if len(fresh) >= self._crowd and len(beam) >= self.options.beam:
            return True
        agreed = agreed_words(prefixes)
        wasted = sum(min(prefix.unscored, prefix.count - agreed) for prefix in fresh)
        return wasted >= self.wasted_words


TRIGGERS: dict[Fusion, type[Trigger]] = {
    "adaptive": Adaptive,
    "shortest": Shortest,
    "interval": Interval,
    "rescore": Trigger,
    "shallow": Shallow,
    "none": Trigger,
}
