"""What the triggers and the LLM see of a beam, whichever search it belongs to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(slots=True)
class Words:
    """The finished words of a hypothesis. The last LLM call missed the last `unscored` of them."""

    text: str
    count: int
    unscored: int


class Contest(Protocol):
    """Its length is the number of hypotheses, of which several may share their finished words."""

    def __len__(self) -> int: ...

    def rivals(self) -> list[Words]:
        """Each distinct run of finished words, best first."""

    def rescore(self, llm: Mapping[str, float], margin: bool = True) -> None:
        """Take the LLM's score for each rival's text, and prune: by count, and by `margin`."""

    def keep(self, wanted: Callable[[str], bool]) -> None:
        """Drop the hypotheses whose finished words are not `wanted`, asking of the best first."""


def shared_prefix(rows: list[list[str]] | list[list[int]]) -> int:
    """How many leading items all rows have in common."""
    first, last = min(rows), max(rows)
    return next((i for i, a in enumerate(first) if a != last[i]), len(first))


def agreed_words(rivals: Sequence[Words]) -> int:
    texts = [f"{words.text} " for words in rivals]
    return shared_prefix([min(texts).split(), max(texts).split()])
