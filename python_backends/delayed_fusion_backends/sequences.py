"""Per-stream state. Triton never says that a stream has died, so idle state is evicted here."""

import json
import time
from collections import OrderedDict
from collections.abc import Mapping
from typing import Generic, TypeVar

import triton_python_backend_utils as triton

from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion_backends.tensors import Request

State = TypeVar("State")


class Sequences(Generic[State]):
    """A stream that has failed stays failed, so that no gap in it passes for a transcript."""

    def __init__(self, arguments: Mapping[str, str]) -> None:
        batching = json.loads(arguments["model_config"])["sequence_batching"]
        # Twice Triton's limit, whose clock starts earlier, so that it always gives up first.
        self._idle_seconds = 2 * int(batching["max_sequence_idle_microseconds"]) / 1e6
        self._states: OrderedDict[int | str, tuple[float, State | DelayedFusionError]] = (
            OrderedDict()
        )

    def get(self, request: Request) -> State:
        if (entry := self._states.get(request.correlation_id())) is None:
            raise RequestError("this stream has no state: it never started, or was idle too long")
        if isinstance(state := entry[1], DelayedFusionError):
            raise type(state)(*state.args)
        return state

    def put(self, request: Request, state: State | DelayedFusionError) -> None:
        """Keep `state` for the stream's next request, unless this one was its last."""
        now = time.monotonic()
        self._states.pop(request.correlation_id(), None)
        if isinstance(state, DelayedFusionError):
            state = type(state)(*state.args)  # Without the traceback, which holds the audio.
        if not ends(request):
            self._states[request.correlation_id()] = now, state
        while self._states and next(iter(self._states.values()))[0] < now - self._idle_seconds:
            self._states.popitem(last=False)


def starts(request: Request) -> bool:
    return bool(request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START)


def ends(request: Request) -> bool:
    return bool(request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)
