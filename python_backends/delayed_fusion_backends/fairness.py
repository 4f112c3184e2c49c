"""What a stream may use before its work stops being urgent."""

import math
import time

from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.stream_decoder import WINDOWS_AHEAD
from delayed_fusion.windowing.window import Window

# A live stream may run this much faster than real time, to catch up after a delay.
CATCH_UP = 1.1
# A stream earns this share of the search's time, and can save up or owe these many seconds.
SEARCH_SHARE, SEARCH_BURST_SECONDS = 0.25, 1.0


class Pace:
    """When a stream's windows are due. Only live audio that comes at real time is ever urgent."""

    def __init__(self, options: Options) -> None:
        self._step = options.step_seconds
        self._heard = 0
        self.due = -math.inf if options.stream else math.inf
        """The time at which the newest window is due."""

    def add(self, window: Window) -> float:
        """When the next window is due. That is now, or earlier, unless the stream runs ahead."""
        if self.due < math.inf:
            now, slack = time.monotonic(), WINDOWS_AHEAD * self._step
            new_seconds = min(self._step, max(0, window.end - self._heard) / SAMPLE_RATE)
            self._heard = window.end
            self.due = min(max(self.due, now - slack) + new_seconds / CATCH_UP, now + slack)
        return self.due


class SearchCredit:
    """A token bucket of the seconds for which a stream may use the search and the LLM."""

    def __init__(self) -> None:
        self._full_at = -math.inf

    def balance(self, now: float) -> float:
        return SEARCH_BURST_SECONDS - max(0.0, self._full_at - now) * SEARCH_SHARE

    def spend(self, seconds: float, now: float) -> None:
        most_owed = now + 2 * SEARCH_BURST_SECONDS / SEARCH_SHARE
        self._full_at = min(max(self._full_at, now) + seconds / SEARCH_SHARE, most_owed)
