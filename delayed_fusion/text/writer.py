"""The steps between the search and the user, each of which may hold the last few words back."""

from collections.abc import Iterable

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.fusion.task import Task
from delayed_fusion.results import Stats, Word, text_of
from delayed_fusion.text.punctuation import Punctuator
from delayed_fusion.text.respelling import Respeller, Unit


class Writer:
    """Respells hotwords, and then punctuates."""

    def __init__(
        self, vocabulary: Vocabulary, hotwords: tuple[str, ...], punctuator: Punctuator | None
    ) -> None:
        self._respeller = Respeller(vocabulary, hotwords)
        self._punctuator = punctuator

    @property
    def held(self) -> str:
        """The words whose written form depends on what comes next."""
        units = self._punctuator.held if self._punctuator else []
        return script.join([*(unit.text for unit in units), text_of(self._respeller.held)])

    @property
    def stats(self) -> Stats:
        return self._punctuator.stats if self._punctuator else Stats()

    def push(self, words: Iterable[Word]) -> Task[list[Word]]:
        """The words that are ready."""
        return self._punctuate(self._respeller.push(words, flush=False))

    def flush(self) -> Task[list[Word]]:
        """All that is held, because the speaker has stopped."""
        words = yield from self._punctuate(self._respeller.push((), flush=True))
        if self._punctuator:
            words += yield from self._punctuator.flush()
        return words

    def _punctuate(self, units: list[Unit]) -> Task[list[Word]]:
        if self._punctuator:
            return (yield from self._punctuator.push(units))
        return [word for unit in units for word in unit.words]
