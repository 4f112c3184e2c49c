"""What each label of an attention decoder is to the reader, to the LLM and to the CTC model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Int32s, Ints
from delayed_fusion.errors import ModelError
from delayed_fusion.script import SEPARATOR

# Whisper hardly ever writes these out.
_TITLES = {"mr": "mister", "mrs": "missus"}


class Spelling(NamedTuple):
    """Label `i` is the CTC labels `letters[bounds[i]:bounds[i + 1]]`, and `end` ends a segment.

    Where one label `closes` a word or the next `opens` one, a `separator` goes between them.
    """

    letters: Int32s
    bounds: Int32s
    opens: NDArray[np.bool_]
    closes: NDArray[np.bool_]
    end: int
    blank: int
    separator: int


@dataclass(frozen=True)
class Labels:
    """`spoken` is `written` as the CTC model would put it, with a space for a word boundary."""

    written: Sequence[str]
    spoken: Sequence[str]
    spelling: Spelling

    @classmethod
    def spelled(cls, written: Sequence[str], vocabulary: Vocabulary) -> "Labels":
        """For a character CTC model. Label 0 is the end, and all the others must be `spellable`."""
        index, spoken = _characters(vocabulary), _speak(written, vocabulary)
        cores = [text.strip() for text in spoken]
        spelling = Spelling(
            np.fromiter(map(index.__getitem__, "".join(cores)), np.int32),
            np.cumsum([0, *map(len, cores)], dtype=np.int32),
            np.array([text.startswith(SEPARATOR) for text in spoken]),
            np.array([text.endswith(SEPARATOR) for text in spoken]),
            0,
            vocabulary.blank,
            index[SEPARATOR],
        )
        return cls(written, spoken, spelling)

    @cached_property
    def lengths(self) -> Ints:
        return np.array([len(text.rstrip()) for text in self.spoken])

    def ctc_labels(self, labels: Sequence[int]) -> Int32s:
        letters, bounds, opens, closes, _, _, separator = self.spelling
        parts: list[Sequence[int]] = []
        parted = False
        for label in labels:
            parted |= opens[label]
            if part := letters[bounds[label] : bounds[label + 1]].tolist():
                parts += [[separator], part] if parts and parted else [part]
                parted = False
            parted |= closes[label]
        return np.fromiter(chain(*parts), np.int32)

    def written_words(self, labels: Sequence[int]) -> list[tuple[str, int]]:
        """Each word with its case and marks, and how many spoken words it is."""
        groups: list[list[int]] = []
        for label in labels:
            if not groups or self.written[label].startswith(SEPARATOR):
                groups.append([])
            groups[-1].append(label)
        words = [
            (
                "".join(self.written[label] for label in group).strip(),
                len(script.split("".join(self.spoken[label] for label in group))),
            )
            for group in groups
        ]
        return [word for word in words if word[1]]


def spellable(written: Sequence[str], vocabulary: Vocabulary) -> list[bool]:
    """Whether a character CTC model can score each label. It cannot score digits or symbols."""
    known = set(_characters(vocabulary))
    return [
        bool(spoken)
        and known.issuperset(spoken)
        and not re.search(r"\s", text.removeprefix(SEPARATOR))
        for text, spoken in zip(written, _speak(written, vocabulary), strict=True)
    ]


def _speak(written: Sequence[str], vocabulary: Vocabulary) -> list[str]:
    nearest = cache(vocabulary.nearest)
    spoken = ("".join(map(nearest, text.replace("\u2019", "'"))) for text in written)
    return [
        re.sub(r"\w+", lambda m: _TITLES.get(m[0], m[0]), re.sub(f"{SEPARATOR}+", SEPARATOR, t))
        for t in spoken
    ]


def _characters(vocabulary: Vocabulary) -> dict[str, int]:
    index = {vocabulary.spell([label]): label for label in range(len(vocabulary))}
    if SEPARATOR not in index or max(map(len, index)) > 1:
        raise ModelError(
            "joint decoding needs a CTC model whose labels are single characters and a word"
            " separator, such as wav2vec2's"
        )
    return index
