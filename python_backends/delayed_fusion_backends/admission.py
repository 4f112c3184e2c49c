"""The limits on streams and on their queues, which Triton's sequence batcher does not have."""

import os
from collections import deque
from pathlib import Path

from delayed_fusion.deployment import Deployment
from delayed_fusion.errors import BusyError, RequestError
from delayed_fusion.wire import DRAIN_FILE_VARIABLE
from delayed_fusion_backends import metrics


def admit(live_streams: int, limits: Deployment) -> None:
    """Refuse a new stream if there is no room for it."""
    flag = os.environ.get(DRAIN_FILE_VARIABLE)
    if flag and Path(flag).exists():
        raise BusyError("the server is draining, and takes no new streams")
    if live_streams >= limits.max_streams:
        raise BusyError(f"the server is at its limit of {limits.max_streams} streams")


class Backlog:
    """One stream's windows that may not have reached the search yet."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit = limit_seconds
        self._windows: deque[tuple[float, float]] = deque()
        self._seconds = 0.0

    def add(self, made_at: float, seconds: float) -> None:
        if self._seconds > self._limit:
            # The encoder keeps order, so all that was made before this has passed it.
            passed = metrics.metric("last_window_timestamp_seconds").value()
            while self._windows and self._windows[0][0] <= passed:
                self._seconds -= self._windows.popleft()[1]
        if self._seconds > self._limit:
            raise RequestError(
                f"this stream's queue is past the limit of {self._limit:g} s of audio:"
                " wait for answers before you send more"
            )
        self._windows.append((made_at, seconds))
        self._seconds += seconds
