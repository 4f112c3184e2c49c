"""Word error rates, and how sure a difference between two of them is."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import kaldialign
import numpy as np
from rapidfuzz.distance import Levenshtein

from delayed_fusion.arrays import Ints
from delayed_fusion.errors import DatasetError

Normalizer = Literal["english", "basic", "none"]
NORMALIZERS: dict[Normalizer, str] = {
    "english": "Whisper's EnglishTextNormalizer",
    "basic": "Whisper's BasicTextNormalizer",
    "none": "lower case only",
}
_RESAMPLES = 2000


@dataclass(frozen=True)
class Errors:
    """`table` has a row for each utterance: words, substitutions, deletions, insertions."""

    table: Ints

    @classmethod
    def count(
        cls,
        references: Sequence[str],
        texts: Sequence[str],
        normalizer: Normalizer,
        unit: Literal["word", "character"] = "word",
    ) -> "Errors":
        """Characters are counted without spaces, which not every script has."""
        normalize, rows = _normalizer(normalizer), []
        for reference, text in zip(references, texts, strict=True):
            words, heard = normalize(reference).split(), normalize(text).split()
            if unit == "character":
                rows.append(_character_errors("".join(words), "".join(heard)))
            else:
                edits = kaldialign.edit_distance(words, heard)
                rows.append((len(words), edits["sub"], edits["del"], edits["ins"]))
        if not any(row[0] for row in rows):
            raise DatasetError("the references hold no words")
        return cls(np.array(rows, np.int64))

    @property
    def by_utterance(self) -> Ints:
        counts: Ints = self.table[:, 1:].sum(axis=1)
        return counts

    @property
    def wer(self) -> float:
        """In percent."""
        return float(100 * self.by_utterance.sum() / self.table[:, 0].sum())

    def interval(self, baseline: "Errors") -> tuple[float, float]:
        """A 95% interval for `wer - baseline.wer`, from a paired bootstrap over utterances."""
        change, words = self.by_utterance - baseline.by_utterance, self.table[:, 0]
        random = np.random.default_rng(0)
        draws = (random.integers(len(words), size=len(words)) for _ in range(_RESAMPLES))
        differences = [100 * change[draw].sum() / max(1, words[draw].sum()) for draw in draws]
        low, high = np.quantile(differences, [0.025, 0.975])
        return float(low), float(high)


@cache
def _normalizer(name: Normalizer) -> Callable[[str], str]:
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    normalize = {
        "english": EnglishTextNormalizer(),
        "basic": BasicTextNormalizer(),
        "none": str.lower,
    }[name]
    # Whisper's normalisers know only the straight apostrophe.
    return cache(lambda text: str(normalize(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))))


def _character_errors(reference: str, text: str) -> tuple[int, int, int, int]:
    """Not by kaldialign, which takes minutes over the characters of an hour's speech."""
    edits = Counter(edit.tag for edit in Levenshtein.editops(reference, text))
    return len(reference), edits["replace"], edits["delete"], edits["insert"]
