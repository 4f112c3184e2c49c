"""What a beam holds."""

from dataclasses import dataclass

from delayed_fusion.search.nlm import History

Mark = tuple["Mark | None", int, int, int, float]
"""One emitted label: the mark before it, the label, its first and last frame, its probability."""


@dataclass(slots=True, eq=False)
class Words:
    """Finished words, shared by every hypothesis that begins with them.

    `llm` is the score from the last LLM call, which did not cover the last `unscored` words.
    `bias` is all that fusion adds to the acoustic score.
    """

    text: str = ""
    count: int = 0
    unscored: int = 0
    llm: float = 0.0
    bias: float = 0.0


@dataclass(slots=True, eq=False)
class Hypothesis:
    """A text, with the summed probability of every alignment that spells it.

    `mass` is that sum, relative to the beam's scale, and `ends` splits it by each alignment's
    last label, which CTC needs to tell a repeat from a held label. `marks` and `history` follow
    the likeliest alignment, whose share is `peak`.
    """

    words: Words
    word: str
    mass: float
    ends: dict[int, float]
    marks: Mark | None
    history: History | None = None
    peak: float = 0.0
    score: float = 0.0


Beam = list[Hypothesis]
"""Best first, once pruned."""


def distinct_words(beam: Beam) -> list[Words]:
    return list(dict.fromkeys([hypothesis.words for hypothesis in beam]))


def shared_prefix(rows: list[list[str]] | list[list[int]]) -> int:
    """How many leading items all rows have in common."""
    first, last = min(rows), max(rows)
    return next((i for i, a in enumerate(first) if a != last[i]), len(first))
