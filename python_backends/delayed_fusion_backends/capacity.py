"""Measures what live streams cost and how late they are answered, for admission to read."""

import statistics
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.stream_decoder import Encoding
from delayed_fusion.windowing.window import Window

_CALIBRATION_ROUNDS = 3
_COST_WEIGHT = 0.02
_LAG_SECONDS = 3


class EncoderCost:
    """The time that the encoder needs for a second of a window, when it is kept busy."""

    def __init__(self) -> None:
        self._calibrated = self._recent = 0.0

    @property
    def seconds(self) -> float:
        """Real windows can only lower it: few at a time, they do not show what batches can do."""
        return min(self._calibrated, self._recent)

    def calibrate(self, encode: Callable[[Window], Encoding], seconds: float, at_once: int) -> None:
        """Time windows of noise, as many at once as the encoder is ever given."""
        size = round(seconds * SAMPLE_RATE)
        noise = np.random.default_rng(0).normal(0, 0.1, size).astype(np.float32)
        window, times = Window(0, size, 0, False, False, 0, noise), []
        for _ in range(_CALIBRATION_ROUNDS):
            started = time.monotonic()
            for encoding in [encode(window) for _ in range(at_once)]:
                for output in encoding.values():
                    output.result()
            times.append(time.monotonic() - started)
        self._calibrated = self._recent = min(times) / at_once / seconds

    def observe(self, seconds_a_second: float) -> None:
        self._recent += _COST_WEIGHT * (seconds_a_second - self._recent)


class LiveLag:
    """The time that live chunks have lately taken, as a share of their step.

    Above 1, audio comes faster than it is answered. It is a median, so one stream cannot move it.
    """

    def __init__(self) -> None:
        self._recent: deque[tuple[float, float]] = deque()

    def observe(self, share: float) -> None:
        self._recent.append((time.monotonic(), share))

    def current(self) -> float:
        while self._recent and self._recent[0][0] < time.monotonic() - _LAG_SECONDS:
            self._recent.popleft()
        return statistics.median_low([share for _, share in self._recent] or [0.0])
