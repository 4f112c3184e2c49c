"""Reads word times and confidences off a hypothesis's marks."""

from math import prod

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.results import Word
from delayed_fusion.search.hypothesis import Mark


def by_word(marks: Mark | None, vocabulary: Vocabulary) -> list[list[Mark]]:
    """The marks of each word, first to last, leaving out those that spell nothing."""
    words: list[list[Mark]] = [[]]
    while marks:
        if vocabulary.spelling[marks[1]]:
            words[-1].insert(0, marks)
        if vocabulary.starts_word[marks[1]]:
            words.append([])
        marks = marks[0]
    return [word for word in reversed(words) if word]


def timed(marks: list[Mark], vocabulary: Vocabulary, frame_seconds: float) -> Word:
    return Word(
        word="".join(vocabulary.spelling[mark[1]] for mark in marks),
        start=round(marks[0][2] * frame_seconds, 3),
        end=round((marks[-1][3] + 1) * frame_seconds, 3),
        confidence=round(min(1.0, prod(mark[4] for mark in marks)), 4),
    )


def after(marks: Mark | None, cut: Mark) -> Mark | None:
    """The marks that follow `cut`, in a chain of their own."""
    kept = []
    while marks and marks is not cut:
        kept.append(marks)
        marks = marks[0]
    chain: Mark | None = None
    for mark in reversed(kept):
        chain = (chain, *mark[1:])
    return chain
