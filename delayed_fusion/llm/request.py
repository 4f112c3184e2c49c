"""The messages between a search and the LLM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

PUBLIC, SHARED = 0, 1
"""The owners of the operator's prompt, and of the text of all streams that ask to share."""


@dataclass(frozen=True, slots=True)
class ScoreRequest:
    """Asks for log P(continuation | context), for each continuation. The context is not empty.

    What is cached for it serves only requests with the same `owner`, but for the context's first
    `public_tokens`, which serve all.
    """

    context: Sequence[int]
    continuations: Sequence[Sequence[int]]
    owner: int = PUBLIC
    public_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Scores:
    """The answer, with the tokens that had to be computed and their share of the time.

    A busy LLM may score only the first continuations, or none. If it refused the request,
    `error` says why.
    """

    log_probs: Sequence[float]
    tokens: int = 0
    seconds: float = 0.0
    error: str = ""


ScoreFunction = Callable[[Sequence[ScoreRequest]], Sequence[Scores]]
