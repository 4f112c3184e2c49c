"""Counts a system's errors: in all words, in content words, and in listed terms."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from rapidfuzz.distance import Editops, Levenshtein

from delayed_fusion.arrays import Ints
from delayed_fusion.english import FUNCTION_WORDS
from delayed_fusion.errors import DatasetError
from delayed_fusion.evaluation.intervals import interval
from delayed_fusion.evaluation.normalizers import Normalizer, normalized_words

Phrase = tuple[str, ...]


class Alignment(NamedTuple):
    """One utterance's normalised words, and the fewest edits from the first to the second."""

    reference: Sequence[str]
    heard: Sequence[str]
    edits: Editops

    def errors_at_words(self) -> Ints:
        """An insertion counts at the next word of the reference, or after the last."""
        places = np.array([edit.src_pos for edit in self.edits], np.int64)
        return np.bincount(places, minlength=len(self.reference) + 1)

    def missed(self) -> set[int]:
        """The places in the reference of the words that were replaced or deleted."""
        return {edit.src_pos for edit in self.edits if edit.tag != "insert"}


class Count(NamedTuple):
    wrong: int
    total: int

    @property
    def percent(self) -> float:
        return 100 * self.wrong / (self.total or 1)


class TermCounts(NamedTuple):
    """How often listed terms are in the references, in the transcripts, and in both at once."""

    said: int
    written: int
    right: int

    @property
    def precision(self) -> float | None:
        return 100 * self.right / self.written if self.written else None

    @property
    def recall(self) -> float | None:
        return 100 * self.right / self.said if self.said else None


@dataclass(frozen=True)
class Errors:
    alignments: Sequence[Alignment]
    normalizer: Normalizer

    @classmethod
    def count(
        cls,
        references: Sequence[str],
        texts: Sequence[str],
        normalizer: Normalizer,
        unit: Literal["word", "character"] = "word",
    ) -> "Errors":
        """Characters are counted without spaces, which not every script has."""
        alignments = []
        for pair in zip(references, texts, strict=True):
            words = (normalized_words(text, normalizer) for text in pair)
            reference, heard = words if unit == "word" else map("".join, words)
            alignments.append(Alignment(reference, heard, Levenshtein.editops(reference, heard)))
        if not any(alignment.reference for alignment in alignments):
            raise DatasetError("the references hold no words")
        return cls(alignments, normalizer)

    @cached_property
    def table(self) -> Ints:
        """A row for each utterance: words, substitutions, deletions, insertions."""
        rows = []
        for reference, _, edits in self.alignments:
            counts = Counter(edit.tag for edit in edits)
            rows.append((len(reference), counts["replace"], counts["delete"], counts["insert"]))
        return np.array(rows, np.int64)

    @property
    def by_utterance(self) -> Ints:
        counts: Ints = self.table[:, 1:].sum(axis=1)
        return counts

    @property
    def wer(self) -> float:
        """In percent."""
        return float(100 * self.by_utterance.sum() / self.table[:, 0].sum())

    def content_words(self) -> Count:
        """The references' English content words, and how many were replaced or deleted."""
        wrong = total = 0
        for alignment in self.alignments:
            is_content = [word not in FUNCTION_WORDS for word in alignment.reference]
            wrong += sum(is_content[place] for place in alignment.missed())
            total += sum(is_content)
        return Count(wrong, total)

    def terms(self, terms: Sequence[str]) -> TermCounts:
        """A term is right where each of its words is aligned with itself."""
        phrases = {tuple(normalized_words(term, self.normalizer)) for term in terms} - {()}
        said = written = right = 0
        for alignment in self.alignments:
            spans, missed = list(_find(phrases, alignment.reference)), alignment.missed()
            said += len(spans)
            right += sum(map(missed.isdisjoint, spans))
            written += len(list(_find(phrases, alignment.heard)))
        return TermCounts(said, max(written, right), right)

    def interval(
        self, baseline: "Errors", recordings: Sequence[Hashable] | None = None
    ) -> tuple[float, float]:
        """A 95% interval for `wer - baseline.wer`. By default, each utterance is a recording."""
        pairs = zip(self.alignments, baseline.alignments, strict=True)
        changes = [ours.errors_at_words() - theirs.errors_at_words() for ours, theirs in pairs]
        return interval(changes, self.table[:, 0], recordings or range(len(changes)))


def _find(phrases: set[Phrase], words: Sequence[str]) -> Iterator[range]:
    for length in set(map(len, phrases)):
        for start in range(len(words) - length + 1):
            if tuple(words[start : start + length]) in phrases:
                yield range(start, start + length)
