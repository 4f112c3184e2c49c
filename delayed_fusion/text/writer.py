"""The steps between the search and the user, each of which may hold the last few words back."""

from collections.abc import Iterable
from dataclasses import replace

from delayed_fusion import script
from delayed_fusion.fusion.task import Task
from delayed_fusion.options import Options
from delayed_fusion.results import Stats, Word
from delayed_fusion.terms.term_list import TermList
from delayed_fusion.text.punctuation import Punctuator
from delayed_fusion.text.respelling import Respeller, Unit


class Writer:
    """Tidies the model's marks or takes them away, respells hotwords, and then punctuates."""

    def __init__(self, terms: TermList, options: Options, punctuator: Punctuator | None) -> None:
        self._respeller = Respeller(terms)
        self._punctuator = punctuator
        self._is_bare = options.punctuate is False

    def partial(self, searched: str) -> str:
        """The words whose written form depends on what comes next, and then those `searched`."""
        units = self._punctuator.held if self._punctuator else []
        held = [*(unit.text for unit in units), *(word.word for word in self._respeller.held)]
        return script.write(
            [*held, *filter(script.has_sound, map(self._form, script.split(searched)))]
        )

    @property
    def stats(self) -> Stats:
        return self._punctuator.stats if self._punctuator else Stats()

    def push(self, words: Iterable[Word]) -> Task[list[Word]]:
        """The words that are ready."""
        return self._punctuate(self._respeller.push(self._tidy(words), flush=False))

    def release(self) -> list[Word]:
        """What was held only in case the speaker stopped there."""
        return self._punctuator.release() if self._punctuator else []

    def end_window(self, seconds: float) -> None:
        """The model has heard the words before this time apart from those after it."""
        if self._punctuator:
            self._punctuator.end_window(seconds)

    def flush(self) -> Task[list[Word]]:
        """All that is held, because the speaker has stopped."""
        words = yield from self._punctuate(self._respeller.push((), flush=True))
        if self._punctuator:
            words += yield from self._punctuator.flush()
        return words

    def _tidy(self, words: Iterable[Word]) -> list[Word]:
        """A mark that stands alone joins the word before it, if there is one."""
        tidy: list[Word] = []
        for word in words:
            if script.has_sound(form := self._form(word.word)):
                tidy.append(word if form == word.word else replace(word, word=form))
            elif tidy and not form.strip(script.MARKS):
                tidy[-1] = replace(tidy[-1], word=self._form(tidy[-1].word + form))
        return tidy

    def _form(self, word: str) -> str:
        word = script.single_mark(word.replace(script.UNKNOWN, ""))
        return script.bare(word) if self._is_bare else word

    def _punctuate(self, units: list[Unit]) -> Task[list[Word]]:
        if self._punctuator:
            return (yield from self._punctuator.push(units))
        return [word for unit in units for word in unit.words]
