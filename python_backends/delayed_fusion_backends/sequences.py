"""Per-stream state. Triton never says that a stream has died, so idle state is evicted here."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

import triton_python_backend_utils as triton

from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion_backends.tensors import Request

State = TypeVar("State")
Key = int | str
_SWEEP_SECONDS = 0.5


class Sequences(Generic[State]):
    """A stream that has failed stays failed, so that no gap in it passes for a transcript.

    Its length is the number of live streams. `on_evict` is called from another thread.
    """

    def __init__(
        self, idle_seconds: float, on_evict: Callable[[int], object] = lambda count: None
    ) -> None:
        self._idle_seconds = idle_seconds
        self._live: OrderedDict[Key, tuple[float, State]] = OrderedDict()
        self._failed: OrderedDict[Key, tuple[float, DelayedFusionError]] = OrderedDict()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sweeper = threading.Thread(target=self._sweep, args=[on_evict], daemon=True)
        self._sweeper.start()

    def __len__(self) -> int:
        return len(self._live)

    def get(self, request: Request) -> State:
        key = request.correlation_id()
        with self._lock:
            live, failed = self._live.get(key), self._failed.get(key)
        if live:
            return live[1]
        if failed:
            raise type(failed[1])(*failed[1].args)
        raise RequestError(f"this stream was idle past the limit of {self._idle_seconds:g} s")

    def put(self, request: Request, state: State | DelayedFusionError) -> None:
        """Keep `state` for the stream's next request, unless this one was its last."""
        key = request.correlation_id()
        with self._lock:
            self._live.pop(key, None)
            self._failed.pop(key, None)
            if ends(request):
                return
            if isinstance(state, DelayedFusionError):
                # Without the traceback, which holds the audio.
                self._failed[key] = time.monotonic(), type(state)(*state.args)
            else:
                self._live[key] = time.monotonic(), state

    def close(self) -> None:
        self._closed.set()
        self._sweeper.join()

    def _sweep(self, on_evict: Callable[[int], object]) -> None:
        while not self._closed.wait(_SWEEP_SECONDS):
            oldest = time.monotonic() - self._idle_seconds
            with self._lock:
                before = len(self._live)
                for table in (self._live, self._failed):
                    while table and table[next(iter(table))][0] < oldest:
                        table.popitem(last=False)
                evicted = before - len(self._live)
            if evicted:
                on_evict(evicted)


def starts(request: Request) -> bool:
    return bool(request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START)


def ends(request: Request) -> bool:
    return bool(request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)
