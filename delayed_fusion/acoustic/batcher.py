"""Gathers all streams' windows into batches for one encoder."""

import bisect
import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from operator import attrgetter
from typing import NamedTuple

from delayed_fusion.acoustic.batching import Batching
from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError

# One batch is packed or unpacked while another runs. On a CPU, much of a graph runs on one thread,
# so a second window uses what the first leaves idle.
BATCHES_AT_ONCE = 2
# A batch that is not full starts no sooner than this after the last one. A GPU takes as long for
# one window as for ten, and that time is better left to the LLM.
GATHER_SECONDS = 0.02
# A batch is chosen from so many times as many windows as it can hold.
_LOOKAHEAD = 4


class _Waiting(NamedTuple):
    due: float
    features: Floats
    output: Future[Floats]


class Batcher:
    """Runs `encoder` in threads of its own. Windows go in the order in which they are due."""

    def __init__(self, encoder: Encoder, batching: Batching) -> None:
        self._encoder, self._batching = encoder, batching
        self._changed = threading.Condition()
        self._waiting: list[_Waiting] = []
        self._started_at = -math.inf
        self._closed = False
        self._threads = [_start(self._work) for _ in range(BATCHES_AT_ONCE)]

    def submit(self, windows: Iterable[Floats], due: float = math.inf) -> list[Future[Floats]]:
        """Each window's output. One that is cancelled while it waits is not encoded."""
        added = [_Waiting(due, features, Future()) for features in windows]
        with self._changed:
            if self._closed:
                raise RequestError("the encoder has been closed")
            place = bisect.bisect(self._waiting, due, key=attrgetter("due"))
            self._waiting[place:place] = added
            if len(self._waiting) == len(added) or not self._seconds_to_wait():
                self._changed.notify_all()
        return [window.output for window in added]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()
        for window in self._waiting:
            window.output.cancel()

    def _work(self) -> None:
        while (batch := self._take()) is not None:
            if batch := [w for w in batch if w.output.set_running_or_notify_cancel()]:
                self._encode(batch)

    def _take(self) -> list[_Waiting] | None:
        """The next batch, or None once the batcher is closed."""
        with self._changed:
            while not self._closed and (seconds := self._seconds_to_wait()) != 0:
                self._changed.wait(seconds)
            if self._closed:
                return None
            first = self._waiting[: _LOOKAHEAD * self._batching.most_windows]
            chosen = self._batching.choose([len(window.features) for window in first])
            for index in sorted(chosen, reverse=True):
                del self._waiting[index]
            self._started_at = time.monotonic()
            return [first[index] for index in chosen]

    def _seconds_to_wait(self) -> float | None:
        if not self._waiting:
            return None
        if len(self._waiting) >= self._batching.limit(len(self._waiting[0].features)):
            return 0
        return max(0, self._started_at + GATHER_SECONDS - time.monotonic())

    def _encode(self, batch: list[_Waiting]) -> None:
        try:
            outputs = self._encoder([window.features for window in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0].output.set_exception(error)
                return
            for window in batch:  # Only the window at fault may fail.
                self._encode([window])
            return
        for window, output in zip(batch, outputs, strict=True):
            window.output.set_result(output)


def _start(work: Callable[[], None]) -> threading.Thread:
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread
