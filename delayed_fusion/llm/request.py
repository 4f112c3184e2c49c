"""The messages between a search and the LLM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ScoreRequest:
    """Asks for log P(continuation | context), for each continuation. The context is not empty.

    Only requests with the same `owner` share what is cached.
    """

    context: Sequence[int]
    continuations: Sequence[Sequence[int]]
    owner: int = 0


@dataclass(frozen=True, slots=True)
class Scores:
    """The answer, with the tokens that had to be computed and their share of the time."""

    log_probs: Sequence[float]
    tokens: int = 0
    seconds: float = 0.0


ScoreFunction = Callable[[Sequence[ScoreRequest]], Sequence[Scores]]
