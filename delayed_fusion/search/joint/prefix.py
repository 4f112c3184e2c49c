"""CTC prefix scores (Watanabe et al., 2017), for a whole beam's candidates in one compiled call.

A prefix's score is the probability of all the alignments whose text begins with it. Separators
count only between words, and there a run of them counts as one.
"""

from math import inf, log
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from delayed_fusion.arrays import Float64s, Floats, Int32s, Ints
from delayed_fusion.search.ctc.records import NONE
from delayed_fusion.search.joint.labels import Spelling

# Sums are plain probabilities, which need no logarithm for each frame. Each prefix's are divided
# by its score, and cut off here, above the numbers that a CPU is slow with.
_FLOOR = 1e-200
_AS_IS, _PARTED = 0, 1
_LABEL, _BLANK = 0, 1


class Prefixes(NamedTuple):
    """`forward[prefix, _AS_IS or _PARTED, _LABEL or _BLANK, t]` sums the alignments of t frames.

    `_PARTED` has a separator after the prefix. The third axis is what the last frame held.
    """

    forward: Float64s
    scores: Float64s
    last: Int32s
    closed: NDArray[np.bool_]  # Its last word has ended, so a letter must follow a separator.


class PrefixScorer:
    """Scores a beam over one segment's [frames, labels] log-probabilities. It starts empty."""

    def __init__(self, log_probs: Floats, spelling: Spelling) -> None:
        self._spelling = spelling
        self._probs = probs = np.exp(np.maximum(log_probs.T, -100), dtype=np.float64, order="C")
        parted = spelling.separator != NONE
        idle = probs[spelling.blank] + (probs[spelling.separator] if parted else 0)
        forward = np.zeros((1, 2, 2, len(log_probs) + 1))
        forward[0, _PARTED if parted else _AS_IS, _BLANK] = np.cumprod([1, *idle])
        last = np.array([NONE], np.int32)
        self._prefixes = Prefixes(forward, np.zeros(1), last, np.array([parted]))

    def scores(self, labels: Ints, others: Float64s, margin: float) -> Float64s:
        """[prefixes, candidates]: the log-probability of each prefix with each label after it.

        A candidate whose sum with `others` is `margin` behind the best may get -inf instead.
        So does a second label in a row that spells nothing, which could go on for ever.
        """
        return _scores(self._prefixes, labels, others, margin, self._probs, self._spelling)

    def advance(self, parents: Ints, labels: Ints) -> None:
        """The beam becomes these prefixes, each with its label after it."""
        self._prefixes = _advance(self._prefixes, parents, labels, self._probs, self._spelling)


@njit(cache=True)
def _scores(
    prefixes: Prefixes,
    labels: Ints,
    others: Float64s,
    margin: float,
    probs: Float64s,
    spelling: Spelling,
) -> Float64s:
    scores, best = np.full(labels.shape, -inf), -inf
    scratch = np.empty(prefixes.forward.shape[2:])
    for row, column in np.ndindex(labels.shape):
        label, score = int(labels[row, column]), float(prefixes.scores[row])
        other = float(others[row, column])
        needed = best - margin - other - score
        if label == spelling.end:
            score += log(max(prefixes.forward[row, :, :, -1].sum(), _FLOOR))
        elif spelling.bounds[label] < spelling.bounds[label + 1]:
            score += _spell(prefixes, row, label, needed, scratch, probs, spelling)
        elif prefixes.closed[row]:
            continue
        scores[row, column], best = score, max(best, score + other)
    return scores


@njit(cache=True)
def _advance(
    old: Prefixes, parents: Ints, labels: Ints, probs: Float64s, spelling: Spelling
) -> Prefixes:
    new = Prefixes(
        old.forward[parents], old.scores[parents], old.last[parents], spelling.closes[labels]
    )
    for row, label in enumerate(labels):
        if spelling.bounds[label] == spelling.bounds[label + 1]:
            continue
        as_is, parted = new.forward[row, _AS_IS], new.forward[row, _PARTED]
        new.scores[row] += _spell(old, parents[row], label, -inf, as_is, probs, spelling)
        new.last[row] = spelling.letters[spelling.bounds[label + 1] - 1]
        if spelling.separator != NONE:
            _append(as_is, parted, spelling.separator, False, 1.0, probs, spelling)
    return new


@njit(cache=True)
def _spell(
    prefixes: Prefixes,
    row: int,
    label: int,
    needed: float,
    out: Float64s,
    probs: Float64s,
    spelling: Spelling,
) -> float:
    """What a label adds to a prefix's score, or -inf as soon as that is less than `needed`."""
    parted = prefixes.closed[row] or spelling.opens[label]
    forward = prefixes.forward[row, _PARTED if parted else _AS_IS]
    last, gain = spelling.separator if parted else prefixes.last[row], 0.0
    for letter in spelling.letters[spelling.bounds[label] : spelling.bounds[label + 1]]:
        if gain < needed:
            return -inf
        share = _first_emission(forward, probs[letter], letter == last)
        if share < _FLOOR or gain + log(share) < needed:
            return -inf
        _append(forward, out, letter, letter == last, 1 / share, probs, spelling)
        forward, last, gain = out, letter, gain + log(share)
    return gain


@njit(cache=True, fastmath=True)
def _first_emission(forward: Float64s, probs: Float64s, repeats: bool) -> float:
    """The probability that a letter comes next, summed over the frames where it may begin."""
    total, direct = 0.0, 0.0 if repeats else 1.0
    for t in range(len(probs)):
        total += (forward[_BLANK, t] + direct * forward[_LABEL, t]) * probs[t]
    return total


@njit(cache=True)
def _append(
    forward: Float64s,
    out: Float64s,
    letter: int,
    repeats: bool,
    scale: float,
    probs: Float64s,
    spelling: Spelling,
) -> None:
    """CTC's forward recursion for one more letter. `out` may be `forward` itself."""
    label = blank = 0.0
    for t in range(probs.shape[1]):
        entering = scale * (forward[_BLANK, t] + (0.0 if repeats else forward[_LABEL, t]))
        out[_LABEL, t], out[_BLANK, t] = label, blank
        staying = label + blank if letter == spelling.separator else label
        blank = (label + blank) * probs[spelling.blank, t]
        label = (staying + entering) * probs[letter, t]
        if label + blank < _FLOOR:
            label = blank = 0.0
    out[_LABEL, -1], out[_BLANK, -1] = label, blank
