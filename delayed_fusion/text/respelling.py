"""Gives hotwords back the spelling and case that the user wrote."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from delayed_fusion import script
from delayed_fusion.results import Word, merge_words, text_of
from delayed_fusion.script import MARKS
from delayed_fusion.terms.term_list import TermList


class Unit(NamedTuple):
    """One word, or a hotword's words, which no mark may part. A `fixed` one keeps its case."""

    words: tuple[Word, ...]
    fixed: bool = False

    @property
    def text(self) -> str:
        return script.join(word.word for word in self.words)


class Respeller:
    """Respells one stream's words. `held` are those that may yet turn out to begin a phrase."""

    def __init__(self, terms: TermList) -> None:
        self._written, self._beginnings = terms.compiled(_index)
        self.held: list[Word] = []

    def push(self, words: Iterable[Word], flush: bool) -> list[Unit]:
        if not self._written:
            return [Unit((word,)) for word in words]
        self.held += words
        units, start = [], 0
        while start < len(self.held):
            end = start + 1
            while end < len(self.held) and self._may_go_on(start, end):
                end += 1
            if not flush and self._may_go_on(start, end):
                break
            while not (written := self._term(start, end)) and end > start + 1:
                end -= 1
            spoken = self.held[start:end]
            units.append(_respelled(spoken, written) if written else Unit(tuple(spoken)))
            start = end
        del self.held[:start]
        return units

    def _term(self, start: int, end: int) -> str:
        """How these words are written, if they are a hotword. Folded, 2.5 would pass for 25."""
        written = self._written.get(self._heard(start, end), "")
        heard = script.numbers(text_of(self.held[start:end])) if written else []
        meant = {number.replace(".", ""): number for number in script.numbers(written)}
        return written if all(meant.get(n.replace(".", ""), n) == n for n in heard) else ""

    def _heard(self, start: int, end: int) -> str:
        return script.squeeze(script.fold(script.join(w.word for w in self.held[start:end])))

    def _may_go_on(self, start: int, end: int) -> bool:
        """Not past a mark, unless it follows a spelled letter or an abbreviation."""
        if (heard := self._heard(start, end)) not in self._beginnings:
            return False
        last = self.held[end - 1].word
        is_parted = script.is_sentence_end(last) or last.endswith((",", ";", ":"))
        return not is_parted or len(script.split(heard)[-1]) == 1


def _respelled(spoken: list[Word], written: str) -> Unit:
    """A model that punctuates may have put marks around the term, and those stay."""
    first, last = spoken[0].word, spoken[-1].word
    before, after = first[: -len(first.lstrip(MARKS))], last[len(last.rstrip(MARKS)) :]
    forms = script.split(before + written + ("" if written.endswith(after) else after))
    if len(forms) == len(spoken):
        words = [replace(word, word=form) for word, form in zip(spoken, forms, strict=True)]
    else:  # The written words share the time evenly.
        (whole,) = merge_words(spoken, [(written, len(spoken))])
        step = (whole.end - whole.start) / len(forms)
        times = [round(whole.start + step * place, 3) for place in range(len(forms) + 1)]
        words = [Word(f, times[at], times[at + 1], whole.confidence) for at, f in enumerate(forms)]
    return Unit(tuple(words), fixed=not written.islower())


def _index(terms: TermList) -> tuple[dict[str, str], set[str]]:
    """How each hotword's spoken forms are written, and every unfinished form."""
    written = {form: term.written for form, term in terms.forms.items() if term.listed}
    phrases = map(script.split, written)
    return written, {script.join(words[:n]) for words in phrases for n in range(1, len(words))}
