"""The `watch` model: notices that a client has stopped waiting for a chunk.

Triton tells an ensemble's steps of a cancellation only when it starts them. So a chain of these
steps follows the search. Each waits a while for a promised answer, and so the next one starts,
and learns whether the client is still there.
"""

import math
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.repository.deployment import WATCH_SECONDS
from delayed_fusion.wire import OUTPUTS
from delayed_fusion_backends.answers import Answer, Promise, drop_unclaimed
from delayed_fusion_backends.background import start_thread
from delayed_fusion_backends.board import Board, Slot
from delayed_fusion_backends.tensors import (
    Reply,
    Request,
    Response,
    borrowed,
    bytes_tensor,
    own_board,
    refuse,
    respond,
    text_tensor,
)

_POLL_SECONDS, _IDLE_SECONDS, _SWEEP_SECONDS = 0.02, 0.5, 10


class _Step(NamedTuple):
    answer: Answer
    is_last: bool
    until: float


class WatchModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._board = own_board()
        self._waiting: list[tuple[_Step, Reply]] = []
        self._meter = self._board.meter("watch")
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._thread = start_thread(self._poll)

    def execute(self, requests: list[Request]) -> list[Response] | None:
        """An answer that is there at once is returned, which costs half as much as a reply."""
        (request,) = requests
        with self._meter.working(1):
            try:
                step = self._begin(request)
            except RequestError as error:
                return [refuse(error)]
            if response := _outcome(self._board, step):
                return [response]
            with self._changed:
                self._waiting.append((step, Reply(request)))
                self._changed.notify()
        return None

    def finalize(self) -> None:
        self._closed.set()
        self._thread.join()

    def _begin(self, request: Request) -> _Step:
        answer = Answer.unpack(borrowed(request, "ANSWER").tobytes())
        is_last = "ANSWER" not in request.requested_output_names()
        # An answer that nobody receives leaves a gap too.
        if (is_last or not answer.body) and request.is_cancelled():
            error = RequestError("a chunk of this stream was cancelled")
            Slot(self._board, answer.slot, answer.ticket).close(error)
            Promise(self._board, answer).drop()
            raise error
        waits = WATCH_SECONDS[answer.step + 1 :]
        until = time.monotonic() + waits[0] if waits and not is_last else math.inf
        return _Step(answer, is_last, until)

    def _poll(self) -> None:
        sweep_at = 0.0
        while not self._closed.wait(_POLL_SECONDS):
            with self._changed:
                self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS)
                waiting, self._waiting = self._waiting, []
            for step, reply in waiting:
                if response := _outcome(self._board, step):
                    reply(response)
                    continue
                with self._changed:
                    self._waiting.append((step, reply))
            if time.monotonic() >= sweep_at:
                sweep_at = time.monotonic() + _SWEEP_SECONDS
                drop_unclaimed(self._board)


def _outcome(board: Board, step: _Step) -> Response | None:
    """What ends a step, if its answer has come or its time is up."""
    answer = step.answer
    try:
        answer = answer._replace(body=answer.body or Promise(board, answer).collect())
        if not answer.body and time.monotonic() < step.until:
            return None
        if step.is_last:
            return respond(**dict(zip(OUTPUTS, map(text_tensor, answer.outputs()), strict=True)))
        return respond(ANSWER=bytes_tensor(answer._replace(step=answer.step + 1).pack()))
    except DelayedFusionError as error:
        return refuse(error)
