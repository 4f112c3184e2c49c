"""Keeps a container's times, through a late start and gaps in its timestamps."""

from bisect import bisect_right
from typing import NamedTuple

import av
import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE

# Timestamps wander by less than the first. A step back by more than the second is a new start.
_JITTER_SECONDS, _RESTART_SECONDS = 0.1, 0.5
# Silence stands for a gap, so that it parts words. A shorter one may be a clock's drift.
_MIN_SILENCE_SECONDS, _MAX_SILENCE_SECONDS = 0.2, 5.0


class Block(NamedTuple):
    """Samples at 16 kHz, as [samples, channels], and the container's time for the first."""

    samples: Floats
    start: float


class Clock:
    """Finds the gaps between frames, and gives blocks their times. `origin` is time 0."""

    def __init__(self, origin: float) -> None:
        self.seconds = 0.0
        """The end of the last frame."""
        self._origin = origin
        self._next_start = 0.0

    def advance(self, frame: av.AudioFrame) -> float:
        """The gap before a frame, in seconds. It is negative if the frame is early."""
        gap = 0.0 if frame.time is None else frame.time - self._origin - self.seconds
        if gap < -_RESTART_SECONDS:
            self._origin += gap
        if gap < -_RESTART_SECONDS or abs(gap) < _JITTER_SECONDS:
            gap = 0.0
        self.seconds += gap + frame.samples / frame.sample_rate
        return gap

    def stamp(self, samples: Floats) -> Block:
        block = Block(samples, self._next_start)
        self._next_start += len(samples) / SAMPLE_RATE
        return block

    def bridge(self, gap: float, channels: int) -> list[Block]:
        """Silence for a gap. What is too long to fill is skipped in the middle, far from words."""
        filled = min(gap, _MAX_SILENCE_SECONDS) if gap >= _MIN_SILENCE_SECONDS else 0
        half = np.zeros((round(filled / 2 * SAMPLE_RATE), channels), np.float32)
        before = self.stamp(half)
        self._next_start += gap - 2 * len(half) / SAMPLE_RATE
        return [before, self.stamp(half)]


class Timeline:
    """From a time in blocks that were laid end to end, to the container's time."""

    def __init__(self) -> None:
        self._samples = 0
        self._jumps, self._shifts = [0.0], [0.0]

    def add(self, block: Block) -> None:
        seconds = self._samples / SAMPLE_RATE
        if abs(block.start - seconds - self._shifts[-1]) > 0.001:
            self._shifts.append(block.start - seconds)
            self._jumps.append(seconds)
        self._samples += len(block.samples)

    def shift_at(self, seconds: float) -> float:
        return self._shifts[max(0, bisect_right(self._jumps, seconds) - 1)]
