"""How far some frames are from spelling a term, if letters that sound alike may be mistaken."""

import numpy as np
from numba import njit

from delayed_fusion.arrays import Floats, Int32s
from delayed_fusion.search.ctc.records import Alphabet, Bytes

_ALIKE = "aeiouy", "bp", "bv", "fv", "fp", "dt", "ckqg", "csz", "sx", "gj", "mn", "lr", "uvw"
_SLIGHT = b"aeiouyh"
SILENT = b" '-"
_LABEL_MARGIN_NATS = 8.0


def _edit_units() -> Floats:
    """[heard, meant] for bytes. Row and column 0 are for a letter that is missing or extra."""
    units = np.ones((256, 256), np.float32)
    for letters in map(list, map(str.encode, _ALIKE)):
        units[np.ix_(letters, letters)] = 0.5
    units[0, list(_SLIGHT)] = units[list(_SLIGHT), 0] = 0.5
    units[list(SILENT), 0] = 0
    digits = list(b"0123456789")  # A number that is nearly right is wrong.
    units[digits, :] = units[:, digits] = 1e3
    np.fill_diagonal(units, 0)
    return units


_UNITS = _edit_units()


@njit(cache=True, nogil=True)
def spelling_cost(
    log_probs: Floats, kept: Int32s, alphabet: Alphabet, term: Bytes, edit_nats: float
) -> float:
    """The nats by which the best path that spells `term` trails the frames' best path.

    `log_probs` and `kept` are the two tables of `Frames`. The path's letters may be edited, for
    `edit_nats` each, or half that if the edit is slight.
    """
    # For each count of the term's letters, the cost of having spelled that many.
    costs = np.zeros(len(term) + 1, np.float32)
    for j in range(len(term)):
        costs[j + 1] = costs[j] + _missing(term, j, edit_nats)
    after, tried, previous = costs.copy(), costs.copy(), alphabet.blank
    for frame in range(len(log_probs)):
        row, labels = log_probs[frame], kept[frame % len(kept)]
        best = row.argmax()
        after[:] = np.inf
        for at in range(len(row)):
            gap = row[best] - row[at]
            if gap > _LABEL_MARGIN_NATS:
                continue
            label = labels[at]
            for j in range(len(costs)):
                tried[j] = costs[j] + gap
                if label == previous:  # It may only be held.
                    after[j] = min(after[j], tried[j])
            for i in range(alphabet.spoken_bounds[label], alphabet.spoken_bounds[label + 1]):
                _hear_letter(tried, alphabet.spoken[i], term, edit_nats)
            for j in range(len(costs)):
                after[j] = min(after[j], tried[j])
        costs, after, previous = after, costs, labels[best]
    return float(costs[-1])


@njit(cache=True, inline="always")
def _hear_letter(costs: Floats, letter: int, term: Bytes, edit_nats: float) -> None:
    """One row of an edit distance, in place."""
    diagonal, extra = costs[0], edit_nats * _UNITS[letter, 0]
    costs[0] += extra
    for j in range(len(term)):
        replaced, diagonal = diagonal + edit_nats * _UNITS[letter, term[j]], costs[j + 1]
        costs[j + 1] = min(replaced, diagonal + extra, costs[j] + _missing(term, j, edit_nats))


@njit(cache=True, inline="always")
def _missing(term: Bytes, j: int, edit_nats: float) -> float:
    """The second of a double letter is hardly heard."""
    return edit_nats * _UNITS[0, term[j]] * (0.25 if j and term[j] == term[j - 1] else 1.0)  # type: ignore[no-any-return]
