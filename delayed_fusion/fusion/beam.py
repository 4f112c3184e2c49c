"""What the triggers and the LLM see of a beam, whichever search it belongs to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from delayed_fusion import script


@dataclass(slots=True)
class Prefix:
    """The finished words of a hypothesis. The LLM has not yet scored the last `unscored`."""

    text: str
    count: int
    unscored: int


class Beam(Protocol):
    """A search's hypotheses. Several may have one prefix, and differ in the word in progress."""

    def __len__(self) -> int:
        """The number of hypotheses."""

    def prefixes(self) -> list[Prefix]:
        """Each distinct prefix, best first."""

    def rescore(self, llm: Mapping[str, float], margin: bool = True) -> None:
        """Take the LLM's score for each prefix's text, and prune: by count, and by `margin`."""

    def keep(self, wanted: Callable[[str], bool]) -> None:
        """Drop the hypotheses whose prefix is not `wanted`, asking of the best first."""


def shared_prefix(rows: list[list[str]] | list[list[int]]) -> int:
    """How many leading items all rows have in common."""
    first, last = min(rows), max(rows)
    return next((i for i, a in enumerate(first) if a != last[i]), len(first))


def agreed_words(prefixes: Sequence[Prefix]) -> int:
    """How many leading words all prefixes have in common."""
    texts = [prefix.text + script.SEPARATOR for prefix in prefixes]
    return shared_prefix([script.split(min(texts)), script.split(max(texts))])
