"""A CTC model's output: some labels for each frame, with their log-probabilities."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.arrays import Floats, Int32s

# The search tries no more labels than this in one frame, so no more need leave the device.
BEST_LABELS = 64
IMPOSSIBLE = -1e4


@dataclass(frozen=True)
class Frames:
    """Both are [frames, kept]. If all labels are kept, `labels` has only one row."""

    log_probs: Floats
    labels: Int32s

    @classmethod
    def of(cls, output: Floats) -> Self:
        """From an encoder's output: [frames, labels], or [frames, 2, kept] with labels second."""
        if output.ndim == 3:
            return cls(np.array(output[:, 0], np.float32), output[:, 1].astype(np.int32))
        return cls(np.require(output, np.float32, ["C", "W"]), _all_labels(output.shape[1]))

    def __len__(self) -> int:
        return len(self.log_probs)

    def __getitem__(self, frames: slice) -> "Frames":
        shared = len(self.labels) == 1
        return Frames(self.log_probs[frames], self.labels if shared else self.labels[frames])

    def __add__(self, after: "Frames") -> "Frames":
        log_probs = np.concatenate([self.log_probs, after.log_probs])
        parts = (np.broadcast_to(part.labels, part.log_probs.shape) for part in (self, after))
        return Frames(log_probs, np.concatenate([*parts]))

    @cached_property
    def best(self) -> Int32s:
        """Each frame's likeliest label."""
        columns = self.log_probs.argmax(axis=1)
        rows = 0 if len(self.labels) == 1 else np.arange(len(self))
        best: Int32s = self.labels[rows, columns]
        return best

    def log_probs_of(self, label: int) -> Floats:
        found: Floats = np.where(self.labels == label, self.log_probs, IMPOSSIBLE).max(axis=1)
        return found

    def dense(self, size: int) -> Floats:
        """[frames, size]. A label that was not kept is as likely as the least that was."""
        table = np.repeat(self.log_probs.min(axis=1, keepdims=True), size, axis=1)
        labels = np.broadcast_to(self.labels, self.log_probs.shape)
        np.put_along_axis(table, labels, self.log_probs, axis=1)
        return table

    def without(self, barred: NDArray[np.bool_], first: int) -> "Frames":
        """A copy in which the labels that are `barred` cannot occur from frame `first` on."""
        is_late = np.arange(len(self))[:, None] >= first
        impossible = np.float32(IMPOSSIBLE)
        return Frames(
            np.where(is_late & barred[self.labels], impossible, self.log_probs), self.labels
        )

    def certain_of(self, label: int, spans: list[slice]) -> "Frames":
        """A copy in which these spans of frames can be nothing else."""
        log_probs, labels = self.log_probs.copy(), self.labels.copy()
        shared = len(labels) < len(log_probs)
        column = label if shared else 0
        for span in spans:
            log_probs[span], log_probs[span, column] = IMPOSSIBLE, 0
            labels[span, column] = label
        return Frames(log_probs, labels)


@cache
def _all_labels(size: int) -> Int32s:
    return np.arange(size, dtype=np.int32)[None]
