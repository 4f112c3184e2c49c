"""Finds the fusion weights that give the fewest errors."""

from collections.abc import Callable
from functools import cache

from delayed_fusion.options import Options

# Each weight's first step and its bounds.
_LLM = {
    "lm_weight": (0.1, 0.0, 10.0),
    "word_bonus": (0.8, -20.0, 20.0),
    "letter_bonus": (0.2, -5.0, 5.0),
}
_NLM = {"nlm_weight": (0.1, 0.0, 10.0), "nlm_bonus": (0.4, -20.0, 20.0)}
_JOINT = {"ctc_weight": (0.06, 0.05, 0.95)}
_HALVINGS = 1


def axes(start: Options) -> dict[str, tuple[float, float, float]]:
    """The weights that are in use."""
    groups = (_JOINT, start.ctc_weight < 1), (_LLM, start.fuses), (_NLM, start.nlm_weight)
    return {name: axis for group, used in groups if used for name, axis in group.items()}


def tune(start: Options, wer: Callable[[Options], float]) -> Options:
    """A compass search: step along each weight while that helps, then with half the step.

    Only a strict gain moves it, so the result is never worse than `start` on the same data.
    """
    measure = cache(wer)
    best = Options(**{name: getattr(start, name) for name in axes(start)}).over(start)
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
