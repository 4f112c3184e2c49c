"""What each CTC output spells."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from delayed_fusion import script
from delayed_fusion.errors import RequestError
from delayed_fusion.script import PUNCTUATION, SEPARATOR

_WORD_STARTS = "▁| "
_LONGEST_LABEL = 24  # In bytes.
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# In UTF-8, a byte that begins a kana or a Chinese character.
_UNSPACED_LEADS = {chr(0xDC00 + byte) for byte in range(0xE3, 0xEA)}
_SPECIAL = re.compile(r"<[^<>]+>|\[[A-Z]+\]")


class Vocabulary:
    """The labels of a CTC model, in the order of its outputs.

    A label that begins with `▁`, `|` or a space starts a new word, and so does one in a script
    that has no spaces. A label such as `<0xC3>` spells that byte of UTF-8, which `spelling` holds
    as a surrogate escape. The blank and special labels such as `<unk>` spell nothing. An
    all-capitals vocabulary is read as lower case, which is what an LLM knows.
    """

    def __init__(self, labels: Sequence[str], blank: int) -> None:
        if not -len(labels) <= blank < len(labels):
            raise RequestError(f"blank is {blank}, but there are only {len(labels)} labels")
        self.blank = blank % len(labels)
        self._has_bytes = sum(bool(_BYTE.fullmatch(label)) for label in labels) >= 256
        plain = "".join(label for label in labels if not _SPECIAL.fullmatch(label))
        texts = ["" if at == self.blank else _text(label) for at, label in enumerate(labels)]
        self.is_all_capitals = plain.isupper()
        if self.is_all_capitals:
            texts = [text.lower() for text in texts]
        self.spelling = [re.sub(r"\s", "", text.lstrip(_WORD_STARTS)) for text in texts]
        self.starts_word = list(map(_starts_word, texts))
        self.is_spoken = np.array([bool(script.fold(spelling)) for spelling in self.spelling])
        """Whether a label has a sound, as a mark has not."""
        self.letters = frozenset("".join(self.spelling))
        pairs = zip(labels, self.spelling, strict=True)
        # Bytes can spell anything, so they say nothing of how the model writes.
        self._usual = {c for label, text in pairs if not _BYTE.fullmatch(label) for c in text}

    def __len__(self) -> int:
        return len(self.spelling)

    @cached_property
    def is_bare(self) -> bool:
        """It writes a script that has capitals, but writes neither those nor punctuation."""
        cased = [letter for letter in self._usual if letter.lower() != letter.upper()]
        mostly = 2 * len(cased) > len(self._usual)
        return mostly and "".join(cased).islower() and self._usual.isdisjoint(PUNCTUATION)

    @cached_property
    def is_written(self) -> bool:
        """It writes capitals and punctuation itself."""
        return self._usual.issuperset("aA.,")

    def spell(self, labels: Sequence[int]) -> str:
        """The text of labels that are already collapsed, with a space before each new word."""
        pieces = (SEPARATOR * self.starts_word[label] + self.spelling[label] for label in labels)
        return as_bytes("".join(pieces)).decode(errors="ignore")

    def labels_for(self, text: str) -> tuple[int, ...]:
        """Labels that spell a separator and `text`, the longest first. Empty if there are none."""
        rest, labels = as_bytes(SEPARATOR + text), []
        while rest:
            starts = (rest[:size] for size in range(min(len(rest), _LONGEST_LABEL), 0, -1))
            if not (piece := next(filter(self._by_spelling.__contains__, starts), None)):
                return ()
            labels.append(self._by_spelling[piece])
            rest = rest[len(piece) :]
        return tuple(labels)

    @cached_property
    def _by_spelling(self) -> dict[bytes, int]:
        pairs = enumerate(zip(self.starts_word, self.spelling, strict=True))
        return {as_bytes(SEPARATOR * starts + text): label for label, (starts, text) in pairs}

    def lacks(self, text: str) -> str:
        """The letters of `text` that no labels spell."""
        missing = () if self._has_bytes else set(text) - self.letters - {SEPARATOR}
        return "".join(sorted(missing))

    def normalize(self, text: str) -> str:
        """`text` as this model would write it. Letters that it cannot write stay as they are."""
        text = script.tidy(text)
        nearest = {ord(char): self.nearest(char) for char in set(text)}
        return script.squeeze(text.translate(nearest))

    def spoken(self, term: str) -> str:
        """A hotword in this model's letters, folded as `script.fold` does it."""
        return script.squeeze(script.fold(self.normalize(term)))

    def nearest(self, char: str) -> str:
        """One character as this model would write it."""
        bare = "".join(
            c for c in unicodedata.normalize("NFKD", char) if not unicodedata.combining(c)
        )
        for form in (char, char.lower(), char.casefold(), bare, bare.casefold()):
            if form != SEPARATOR and not self.lacks(form):
                return form
        category = unicodedata.category(char)
        if category == "Cf" or char == "'":
            return ""
        # Punctuation that the model lacks is not spoken, but for the marks that stand for words.
        return SEPARATOR if category[0] in "PZ" and char not in "&@%#" else char


def as_bytes(spelling: str) -> bytes:
    return spelling.encode(errors="surrogateescape")


def _text(label: str) -> str:
    if not (byte := _BYTE.fullmatch(label)):
        return "" if _SPECIAL.fullmatch(label) else label
    text = bytes.fromhex(byte[1]).decode(errors="surrogateescape")
    return "" if unicodedata.category(text) == "Cc" else text


def _starts_word(text: str) -> bool:
    is_marked = text.startswith(tuple(_WORD_STARTS))
    return is_marked or text in _UNSPACED_LEADS or script.begins_unspaced_word(text)
