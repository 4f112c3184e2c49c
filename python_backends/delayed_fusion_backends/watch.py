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
from delayed_fusion_backends.board import Slot
from delayed_fusion_backends.tensors import Reply, Request, own_board, refuse, respond, scalar

_POLL_SECONDS, _SWEEP_SECONDS = 0.02, 10


class _Step(NamedTuple):
    answer: Answer
    is_last: bool
    until: float
    reply: Reply


class WatchModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._board = own_board()
        self._waiting: list[_Step] = []
        self._meter = self._board.meter("watch")
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = start_thread(self._poll)

    def execute(self, requests: list[Request]) -> None:
        with self._meter.working(len(requests)):
            for request in requests:
                reply = Reply(request)
                try:
                    self._advance(self._begin(request, reply))
                except RequestError as error:
                    reply(refuse(error))

    def finalize(self) -> None:
        self._closed.set()
        self._thread.join()

    def _begin(self, request: Request, reply: Reply) -> _Step:
        answer = Answer.unpack(scalar(request, "ANSWER"))
        is_last = "ANSWER" not in request.requested_output_names()
        # An answer that nobody receives leaves a gap too.
        if (is_last or not answer.body) and request.is_cancelled():
            error = RequestError("a chunk of this stream was cancelled")
            Slot(self._board, answer.slot, answer.ticket).close(error)
            Promise(self._board, answer).drop()
            raise error
        waits = WATCH_SECONDS[answer.step + 1 :]
        until = time.monotonic() + waits[0] if waits and not is_last else math.inf
        return _Step(answer, is_last, until, reply)

    def _advance(self, step: _Step) -> None:
        """End a step if its answer has come or its time is up, and else keep it waiting."""
        answer = step.answer
        try:
            answer = answer._replace(body=answer.body or Promise(self._board, answer).collect())
            if not answer.body and time.monotonic() < step.until:
                with self._lock:
                    self._waiting.append(step)
            elif step.is_last:
                step.reply(respond(**dict(zip(OUTPUTS, answer.outputs(), strict=True))))
            else:
                step.reply(respond(ANSWER=answer._replace(step=answer.step + 1).pack()))
        except DelayedFusionError as error:
            step.reply(refuse(error))

    def _poll(self) -> None:
        sweep_at = 0.0
        while not self._closed.wait(_POLL_SECONDS):
            with self._lock:
                steps, self._waiting = self._waiting, []
            for step in steps:
                self._advance(step)
            if time.monotonic() >= sweep_at:
                sweep_at = time.monotonic() + _SWEEP_SECONDS
                drop_unclaimed(self._board)
