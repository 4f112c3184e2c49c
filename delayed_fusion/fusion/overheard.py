"""What other speakers have said, which the LLM reads between a stream's own phrases."""

from collections.abc import Iterable
from math import inf

from delayed_fusion.options import MAX_OVERHEARD_WORDS
from delayed_fusion.results import Word


class Overheard:
    """The words that wait to be read, by the time at which they ended."""

    def __init__(self) -> None:
        self._words: list[Word] = []

    @property
    def first_end(self) -> float:
        return self._words[0].end if self._words else inf

    def add(self, words: Iterable[Word]) -> None:
        waiting = sorted([*self._words, *words], key=lambda word: word.end)
        self._words = waiting[-MAX_OVERHEARD_WORDS:]

    def take(self, until_seconds: float) -> list[str]:
        due = [word.word for word in self._words if word.end <= until_seconds]
        del self._words[: len(due)]
        return due
