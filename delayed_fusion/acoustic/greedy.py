"""Greedy CTC decoding: the best label of each frame."""

from typing import NamedTuple

import numpy as np

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats


class Run(NamedTuple):
    """A label that is the best in frames `start` to `end` of the stream, `end` excluded."""

    label: int
    start: int
    end: int


def greedy_runs(log_probs: Floats, first_frame: int, blank: int) -> list[Run]:
    best = log_probs.argmax(axis=1)
    edges = np.flatnonzero(np.diff(best, prepend=-1, append=-1))
    frames = (edges + first_frame).tolist()
    runs = map(Run, best[edges[:-1]].tolist(), frames, frames[1:])
    return [run for run in runs if run.label != blank]


def greedy_text(log_probs: Floats, vocabulary: Vocabulary) -> str:
    labels = [run.label for run in greedy_runs(log_probs, 0, vocabulary.blank)]
    return script.squeeze(vocabulary.spell(labels))
