"""The order in which one search's windows go to an encoder: live ones first."""

import heapq
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from delayed_fusion.acoustic.batcher import BATCHES_AT_ONCE
from delayed_fusion.acoustic.batching import Batching
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.wire import QUIET_SECONDS
from delayed_fusion_backends.background import start_thread

# However much live work there is, one other call gets through this often.
STARVATION_SECONDS = 10
# At the batcher, a window that is not due gives way for this long to those that are.
_PATIENCE_SECONDS = 1.0

Call = Callable[[Sequence[Floats], float], Sequence[Floats | DelayedFusionError]]
"""Encodes some windows, which are due at a time."""


@dataclass(order=True, slots=True)
class Job:
    """A window of so many `seconds`. From the time when it is `due`, it goes before the rest."""

    due: float
    seconds: float = field(compare=False)
    features: Floats | None = field(compare=False)  # Until it is taken.
    future: Future[Floats] = field(default_factory=Future, compare=False)
    queued_at: float = field(default_factory=time.monotonic, compare=False)

    @property
    def is_waiting(self) -> bool:
        return self.features is not None and not self.future.cancelled()


class EncoderPool:
    """Keeps only a few calls at the encoder, so that the queue is here and can be ordered.

    A call takes as many of the windows that wait as would fill a batch. `on_done` gets its jobs,
    when it began, and its share of the encoder's time.
    """

    def __init__(
        self, call: Call, batching: Batching, on_done: Callable[[list[Job], float, float], object]
    ) -> None:
        self._call, self._batching, self._on_done = call, batching, on_done
        self._workers = BATCHES_AT_ONCE
        self._changed = threading.Condition()
        self._by_arrival: deque[Job] = deque()
        self._by_due: list[Job] = []  # A heap of the live jobs, which are in the queue above too.
        self._running = self._running_undue = 0
        self._due_at, self._undue_at = -math.inf, time.monotonic()  # When each kind last started.
        self._closed = False
        self._threads = [start_thread(self._work) for _ in range(self._workers)]

    @property
    def capacity(self) -> int:
        """The most windows that are at the encoder at once."""
        return self._workers * self._batching.most_windows

    def submit(self, job: Job) -> Future[Floats]:
        with self._changed:
            self._by_arrival.append(job)
            if job.due < math.inf:
                heapq.heappush(self._by_due, job)
            self._changed.notify()
        return job.future

    def longest_wait(self) -> float:
        with self._changed:
            self._discard_taken()
            return time.monotonic() - self._by_arrival[0].queued_at if self._by_arrival else 0.0

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while taken := self._take():
            (jobs, windows, undue), started, beside = taken, time.monotonic(), self._running
            try:
                outputs = self._call(windows, started + undue * _PATIENCE_SECONDS)
            except DelayedFusionError as error:
                outputs = [error] * len(jobs)
            share = (time.monotonic() - started) * 2 / (beside + self._running)
            for job, output in zip(jobs, outputs, strict=True):
                if isinstance(output, DelayedFusionError):
                    job.future.set_exception(output)
                else:
                    job.future.set_result(output)
            with self._changed:
                self._running -= 1
                self._running_undue -= undue
            self._on_done(jobs, started, share)

    def _take(self) -> tuple[list[Job], list[Floats], bool] | None:
        """The next call's jobs, their windows, and whether they are not yet due. None if closed."""
        with self._changed:
            while not self._closed:
                first, now = self._choose(), time.monotonic()
                if not first:
                    self._changed.wait(max(0, self._by_due[0].due - now) if self._by_due else None)
                    continue
                undue = first.due > now
                jobs, windows = self._fill(self._in_order(undue, now))
                if jobs:
                    self._undue_at = now if undue else self._undue_at
                    self._due_at = self._due_at if undue else now
                    self._running += 1
                    self._running_undue += undue
                    return jobs, windows, undue
        return None

    def _choose(self) -> Job | None:
        self._discard_taken()
        if not self._by_arrival:
            return None
        oldest, now = self._by_arrival[0], time.monotonic()
        passed_over = now - max(self._undue_at, oldest.queued_at)
        starved = passed_over > STARVATION_SECONDS and not self._running_undue
        if self._by_due and self._by_due[0].due <= now and not starved:
            return self._by_due[0]
        # While anyone speaks live, one worker is kept for that, so that it waits for no file.
        reserved = now - self._due_at < QUIET_SECONDS
        return oldest if self._running_undue < self._workers - reserved else None

    def _in_order(self, undue: bool, now: float) -> Iterator[Job]:
        """The next job of that kind, again and again, as long as each is taken."""
        queue = self._by_arrival if undue else self._by_due
        while queue and (undue or queue[0].due <= now):
            yield queue[0]
            self._discard_taken()

    def _fill(self, waiting: Iterator[Job]) -> tuple[list[Job], list[Floats]]:
        jobs, windows, rows = [], [], 0
        for job in waiting:
            features, job.features = job.features, None
            if features is not None and job.future.set_running_or_notify_cancel():
                jobs.append(job)
                windows.append(features)
                rows += len(features)
            if len(jobs) == self._batching.most_windows or 2 * rows > self._batching.most_rows:
                break
        return jobs, windows

    def _discard_taken(self) -> None:
        while self._by_arrival and not self._by_arrival[0].is_waiting:
            self._by_arrival.popleft()
        while self._by_due and not self._by_due[0].is_waiting:
            heapq.heappop(self._by_due)
