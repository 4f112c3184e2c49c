"""An n-gram in the LLM's place: interpolated, with modified Kneser-Ney smoothing, and unpruned.

It is over the LLM's tokens, so that no word is unknown to it, and the same search can use it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from math import log

from delayed_fusion.llm.request import ScoreRequest, Scores


class Ngram:
    def __init__(self, tokens: Sequence[int], vocabulary_size: int, order: int = 4) -> None:
        self._order, self._uniform = order, 1 / vocabulary_size
        self._own: dict[tuple, float] = {}  # Each n-gram's discounted share of its history's count.
        self._left: dict[tuple, float] = defaultdict(float)  # What a history leaves to a shorter.
        counts = Counter(zip(*(tokens[at:] for at in range(order)), strict=False))
        for _ in range(order):
            n = Counter(counts.values())
            y = n[1] / (n[1] + 2 * n[2])
            discounts = {k: k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3)}
            totals: Counter = Counter()
            for gram, count in counts.items():
                totals[gram[:-1]] += count
            for gram, count in counts.items():
                discount, total = discounts[min(count, 3)], totals[gram[:-1]]
                self._own[gram] = (count - discount) / total
                self._left[gram[:-1]] += discount / total
            counts = Counter(
                gram[1:] for gram in counts
            )  # A lower order counts distinct histories.
        self.probability = cache(self._probability)

    def __call__(self, requests: Sequence[ScoreRequest]) -> list[Scores]:
        return [Scores([self._score(r.context, c) for c in r.continuations]) for r in requests]

    def _score(self, context: Sequence[int], continuation: Sequence[int]) -> float:
        tokens = (*context[1 - self._order :], *continuation)
        ends = range(len(tokens) - len(continuation) + 1, len(tokens) + 1)
        return sum(log(self.probability(tokens[max(0, end - self._order) : end])) for end in ends)

    def _probability(self, gram: tuple) -> float:
        if not gram:
            return self._uniform
        return self._own.get(gram, 0.0) + self._left.get(gram[:-1], 1.0) * self.probability(
            gram[1:]
        )
