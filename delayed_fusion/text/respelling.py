"""Gives hotwords back the spelling and case that the user wrote."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.results import Word, merge_words
from delayed_fusion.script import MARKS

Key = tuple[str, ...]


class Unit(NamedTuple):
    """One word, or a hotword's words, which no mark may part. A `fixed` one keeps its case."""

    words: tuple[Word, ...]
    fixed: bool = False

    @property
    def text(self) -> str:
        return script.join(word.word for word in self.words)


class Respeller:
    """Respells one stream's words. `held` are those that may yet turn out to begin a phrase."""

    def __init__(self, vocabulary: Vocabulary, terms: tuple[str, ...]) -> None:
        self._terms, self._beginnings = _index(vocabulary, terms)
        self.held: list[Word] = []

    def push(self, words: Iterable[Word], flush: bool) -> list[Unit]:
        self.held += words
        heard = tuple(script.bare(word.word) for word in self.held)
        units, start = [], 0
        while start < len(heard):
            end = start + 1
            while end < len(heard) and heard[start:end] in self._beginnings:
                end += 1
            if not flush and heard[start:end] in self._beginnings:
                break
            while end > start + 1 and heard[start:end] not in self._terms:
                end -= 1
            units.append(self._respell(self.held[start:end], heard[start:end]))
            start = end
        del self.held[:start]
        return units

    def _respell(self, words: list[Word], key: Key) -> Unit:
        if key not in self._terms:
            return Unit(tuple(words))
        # A model that punctuates may have put a mark after the term.
        last = words[-1].word
        mark = last[len(last.rstrip(MARKS)) :]
        *forms, (form, count) = self._terms[key]
        written = merge_words(
            words, [*forms, (form if form.endswith(mark) else form + mark, count)]
        )
        return Unit(tuple(written), fixed=not all(word.word.islower() for word in written))


@lru_cache(16)
def _index(
    vocabulary: Vocabulary, terms: tuple[str, ...]
) -> tuple[dict[Key, list[tuple[str, int]]], set[Key]]:
    """Each term's written words, with how many spoken ones each is; and every unfinished term."""
    index: dict[Key, list[tuple[str, int]]] = {}
    for term in terms:
        parts = [(f, script.split(vocabulary.spoken(f))) for f in script.split(term)]
        key = tuple(word for _, spoken in parts for word in spoken)
        index.setdefault(key, [(form, len(spoken)) for form, spoken in parts if spoken])
    return index, {key[:count] for key in index for count in range(1, len(key))}
