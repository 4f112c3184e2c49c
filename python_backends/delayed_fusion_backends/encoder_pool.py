"""The order in which all streams' windows go to the encoder: live ones first."""

import heapq
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from delayed_fusion.search.protocol import Encoded
from delayed_fusion.wire import QUIET_SECONDS
from delayed_fusion_backends.background import start_thread

# However much live work there is, one other window gets through this often.
STARVATION_SECONDS = 10


@dataclass(order=True)
class Job:
    """A window of so many `seconds`. From the time when it is `due`, it goes before the rest."""

    due: float
    seconds: float = field(compare=False)
    encode: Callable[[], Encoded] = field(compare=False)
    future: Future[Encoded] = field(default_factory=Future, compare=False)
    queued_at: float = field(default_factory=time.monotonic, compare=False)

    @property
    def is_waiting(self) -> bool:
        return not (self.future.running() or self.future.done())


class EncoderPool:
    """Keeps at most `workers` windows at the encoder, so that the queue is here and can be ordered.

    `on_done` gets each job, its wait, and its share of the encoder's time.
    """

    def __init__(self, workers: int, on_done: Callable[[Job, float, float], object]) -> None:
        self.workers = workers
        self._on_done = on_done
        self._changed = threading.Condition()
        self._by_arrival: deque[Job] = deque()
        self._by_due: list[Job] = []  # A heap of the live jobs, which are in the queue above too.
        self._running = self._running_undue = 0
        self._due_at, self._undue_at = -math.inf, time.monotonic()  # When each kind last started.
        self._closed = False
        self._threads = [start_thread(self._work) for _ in range(workers)]

    def submit(self, job: Job) -> Future[Encoded]:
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
            (job, undue), started, beside = taken, time.monotonic(), self._running
            try:
                job.future.set_result(job.encode())
            except Exception as error:
                job.future.set_exception(error)
            share = (time.monotonic() - started) * 2 / (beside + self._running)
            with self._changed:
                self._running -= 1
                self._running_undue -= undue
            self._on_done(job, started - job.queued_at, share)

    def _take(self) -> tuple[Job, bool] | None:
        """The next job and whether it runs before it is due, or None once the pool is closed."""
        with self._changed:
            while not self._closed:
                job, now = self._choose(), time.monotonic()
                if not job:
                    self._changed.wait(max(0, self._by_due[0].due - now) if self._by_due else None)
                elif job.future.set_running_or_notify_cancel():
                    if undue := job.due > now:
                        self._undue_at = now
                    else:
                        self._due_at = now
                    self._running += 1
                    self._running_undue += undue
                    return job, undue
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
        return oldest if self._running_undue < max(1, self.workers - reserved) else None

    def _discard_taken(self) -> None:
        while self._by_arrival and not self._by_arrival[0].is_waiting:
            self._by_arrival.popleft()
        while self._by_due and not self._by_due[0].is_waiting:
            heapq.heappop(self._by_due)
