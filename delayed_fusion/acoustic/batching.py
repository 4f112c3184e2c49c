"""Which windows share a batch, and to what length they are padded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from delayed_fusion.arrays import Floats, Int32s
from delayed_fusion.sizes import round_up, sizes_up_to

# The most of a batch that may be padding, unless it is so small that its size costs nothing.
MAX_PADDING = 0.2
_SMALL_SHARE = 1 / 16
_LENGTHS_A_DOUBLING = 4
# A batch holds twice as many windows if they are half as long, this many times over.
_HALVINGS = 3


@dataclass(frozen=True)
class Batching:
    """An encoder's batches. Lengths are in rows of its input.

    With `pad_rows` at 1, padding or a neighbour would change a window's output, so each goes
    alone. Otherwise a batch holds as much as `longest_windows` windows of `longest_rows`.
    """

    pad_rows: int = 1
    longest_rows: int = 0
    longest_windows: int = 1

    @cached_property
    def lengths(self) -> list[int]:
        """All that a window may be padded to."""
        return sizes_up_to(self.longest_rows, self.pad_rows, _LENGTHS_A_DOUBLING)

    @cached_property
    def limits(self) -> dict[int, int]:
        """The most windows in a batch, by the length up to which that holds, shortest first."""
        if self.pad_rows == 1:
            return {self.longest_rows: 1}
        halvings = range(_HALVINGS, -1, -1)
        return {self.padded(self.lengths[-1] >> n): self.longest_windows << n for n in halvings}

    @property
    def most_windows(self) -> int:
        return max(self.limits.values())

    @property
    def most_rows(self) -> int:
        return max(length * count for length, count in self.limits.items())

    def padded(self, rows: int) -> int:
        return rows if self.pad_rows == 1 else round_up(rows, self.pad_rows, _LENGTHS_A_DOUBLING)

    def limit(self, length: int) -> int:
        """The most windows in a batch of this length."""
        return next((count for longest, count in self.limits.items() if length <= longest), 1)

    def choose(self, waiting: Sequence[int]) -> list[int]:
        """The next batch, as indexes into the rows of windows that wait, most urgent first.

        It holds the first window, and as many as fit of those that are nearest in length.
        """
        if self.pad_rows == 1 or len(waiting) == 1:
            return [0]
        rows = np.array(waiting)
        padded = np.array(self.lengths)[np.searchsorted(self.lengths, rows)]
        others = 1 + np.argsort(-padded[1:], kind="stable")
        batches = []
        # No longer than twice the first, so that a live window does not wait for a batch of files.
        for length in np.unique(padded[(padded >= padded[0]) & (padded <= 2 * padded[0])]).tolist():
            batch = np.append(0, others[padded[others] <= length])[: self.limit(length)]
            sizes = length * np.arange(1, len(batch) + 1)
            is_tight = rows[batch].cumsum() >= (1 - MAX_PADDING) * sizes
            fitting = np.flatnonzero(is_tight | (sizes <= _SMALL_SHARE * self.most_rows))
            batches.append(batch[: 1 + fitting.max(initial=0)])
        chosen: list[int] = max(batches, key=len).tolist()
        return chosen


def stack(windows: Sequence[Floats], features: Floats, lengths: Int32s) -> None:
    """Fill FEATURES and LENGTH. If there is room for more windows, those are silence."""
    lengths[:] = features.shape[1]
    for window, row, length in zip(windows, features, lengths, strict=False):
        row[: len(window)], row[len(window) :], length[0] = window, 0, len(window)
    features[len(windows) :] = 0


def unstack(outputs: Floats, frames: Int32s) -> list[Floats]:
    """Each window's output, with no padding."""
    return [output[:count] for output, (count,) in zip(outputs, frames.tolist(), strict=True)]
