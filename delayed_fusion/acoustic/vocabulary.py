"""What each CTC output spells."""

import re
from collections.abc import Sequence

from delayed_fusion.errors import RequestError

_WORD_MARKS = "▁| "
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
        self.spelling = [label.lstrip(_WORD_MARKS) for label in labels]
        self.starts_word = [a != b for a, b in zip(labels, self.spelling, strict=True)]

    def __len__(self) -> int:
        return len(self.spelling)

    def spell(self, labels: Sequence[int]) -> str:
        """The text of labels that are already collapsed, with a space before each new word."""
        return "".join(" " * self.starts_word[label] + self.spelling[label] for label in labels)
