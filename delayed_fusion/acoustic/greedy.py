"""Greedy CTC decoding: the best label of each frame."""

from itertools import groupby
from typing import NamedTuple

from delayed_fusion import script
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.vocabulary import Vocabulary


class Run(NamedTuple):
    """A label that is the best in frames `start` to `end` of the stream, `end` excluded."""

    label: int
    start: int
    end: int


def greedy_runs(frames: Frames, first_frame: int, blank: int) -> list[Run]:
    runs, start = [], first_frame
    for label, held in groupby(frames.best.tolist()):
        end = start + len(list(held))
        if label != blank:
            runs.append(Run(label, start, end))
        start = end
    return runs


def greedy_spelling(frames: Frames, vocabulary: Vocabulary) -> str:
    """With a separator before each new word, so that it can follow other text."""
    return vocabulary.spell([run.label for run in greedy_runs(frames, 0, vocabulary.blank)])


def greedy_text(frames: Frames, vocabulary: Vocabulary) -> str:
    return script.squeeze(greedy_spelling(frames, vocabulary))
