"""Finds the fusion weights that give the fewest errors."""

from collections.abc import Callable, Sequence
from functools import cache
from math import inf

from delayed_fusion.options import Options

# Each weight's first step and its bounds.
_LLM = {
    "lm_weight": (0.1, 0.0, 10.0),
    "doubt_share": (0.3, 0.0, 1.0),
    "word_bonus": (0.8, -20.0, 20.0),
    "letter_bonus": (0.2, -5.0, 5.0),
}
_NLM = {"nlm_weight": (0.1, 0.0, 10.0), "nlm_bonus": (0.4, -20.0, 20.0)}
_JOINT = {"ctc_weight": (0.06, 0.05, 0.95)}
_HALVINGS = 1


def axes(start: Options) -> dict[str, tuple[float, float, float]]:
    """The weights that are in use."""
    groups = (_JOINT, start.ctc_weight < 1), (_LLM, start.fuses), (_NLM, start.nlm_weight)
    found = {name: axis for group, used in groups if used for name, axis in group.items()}
    if start.ctc_weight < 1:
        found.pop("doubt_share", None)
    return found


def tune(start: Options, wers: Callable[[Options], Sequence[float]]) -> Options:
    """A compass search: step along each weight while that helps, then with half the step.

    `wers` gives each set's WER. A step must lower their sum, each relative to what it was at
    `start`, and leave no set worse than it was there.
    """
    best = Options(**{name: getattr(start, name) for name in axes(start)}).over(start)
    at_start = wers(best)

    @cache
    def measure(options: Options) -> float:
        pairs = list(zip(wers(options), at_start, strict=True))
        if any(now > before for now, before in pairs):
            return inf
        return sum(now / before for now, before in pairs if before)

    for halving in range(_HALVINGS + 1):
        before = None
        while best != before:
            before = best
            for name, (step, low, high) in axes(start).items():
                values = (getattr(best, name) + sign * step / 2**halving for sign in (1, -1))
                steps = (
                    Options(**{name: round(min(max(v, low), high), 3)}).over(best) for v in values
                )
                current = measure(best)
                best = next((options for options in steps if measure(options) < current), best)
    return best
