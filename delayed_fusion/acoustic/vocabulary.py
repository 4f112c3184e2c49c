"""What each CTC output spells."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property

from delayed_fusion import script
from delayed_fusion.errors import RequestError
from delayed_fusion.script import PUNCTUATION, SEPARATOR

_WORD_STARTS = "▁| "
_SPECIAL = re.compile(r"<[^<>]+>|\[[A-Z]+\]")


class Vocabulary:
    """The labels of a CTC model, in the order of its outputs.

    A label that begins with `▁`, `|` or a space starts a new word. The blank and special
    labels such as `<unk>` spell nothing. An all-capitals vocabulary is read as lower case,
    which is what an LLM knows; a cased one is left alone.
    """

    def __init__(self, labels: Sequence[str], blank: int) -> None:
        if not -len(labels) <= blank < len(labels):
            raise RequestError(f"blank is {blank}, but there are only {len(labels)} labels")
        self.blank = blank % len(labels)
        labels = [
            "" if index == self.blank or _SPECIAL.fullmatch(label) else label
            for index, label in enumerate(labels)
        ]
        if "".join(labels).isupper():
            labels = [label.lower() for label in labels]
        self.spelling = [re.sub(r"\s", "", label.lstrip(_WORD_STARTS)) for label in labels]
        self.starts_word = [label.startswith(tuple(_WORD_STARTS)) for label in labels]
        self.letters = frozenset("".join(self.spelling))

    def __len__(self) -> int:
        return len(self.spelling)

    @cached_property
    def is_bare(self) -> bool:
        """It writes a script that has capitals, but writes neither those nor punctuation."""
        cased = [letter for letter in self.letters if letter.lower() != letter.upper()]
        mostly = 2 * len(cased) > len(self.letters)
        return mostly and "".join(cased).islower() and self.letters.isdisjoint(PUNCTUATION)

    def spell(self, labels: Sequence[int]) -> str:
        """The text of labels that are already collapsed, with a space before each new word."""
        return "".join(
            SEPARATOR * self.starts_word[label] + self.spelling[label] for label in labels
        )

    def normalize(self, text: str) -> str:
        """`text` as this model would write it. Letters that it cannot write stay as they are."""
        text = script.tidy(text)
        nearest = {ord(char): self.nearest(char) for char in set(text)}
        return script.squeeze(text.translate(nearest))

    def spoken(self, term: str) -> str:
        """A hotword as this model would write it, without the marks that it may put around."""
        return script.squeeze(self.normalize(term).translate(dict.fromkeys(map(ord, PUNCTUATION))))

    def nearest(self, char: str) -> str:
        """One character as this model would write it."""
        bare = "".join(
            c for c in unicodedata.normalize("NFKD", char) if not unicodedata.combining(c)
        )
        for form in (char, char.lower(), char.casefold(), bare, bare.casefold()):
            if self.letters.issuperset(form):
                return form
        category = unicodedata.category(char)
        if category == "Cf" or char == "'":
            return ""
        # Punctuation that the model lacks is not spoken, but for the marks that stand for words.
        return SEPARATOR if category[0] in "PZ" and char not in "&@%#" else char
