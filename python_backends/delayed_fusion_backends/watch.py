"""The `watch` model: notices that a client has stopped waiting for a chunk.

Triton tells an ensemble's steps of a cancellation only when it starts them. So a chain of these
steps runs beside the search. Each waits for the chunk's answer, or else for a while, and so the
next one starts, and learns whether the client is still there.
"""

import socket
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from delayed_fusion.errors import RequestError
from delayed_fusion.repository.deployment import MAX_STREAMS, WATCH_SECONDS
from delayed_fusion.wire import OUTPUTS, unpack_error
from delayed_fusion_backends.background import start_thread
from delayed_fusion_backends.board import Slot
from delayed_fusion_backends.messages import FAILURE_PREFIX
from delayed_fusion_backends.tensors import (
    Reply,
    Request,
    array,
    own_board,
    refuse,
    respond,
    scalar,
)

_SWEEP_SECONDS = 0.1


class _Held(NamedTuple):
    slot: Slot
    chunk: int
    step: int
    until: float
    reply: Reply


class WatchModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._board = own_board()
        # The search sends a slot's number here when it has answered one of its chunks.
        self._answers = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        Path(self._board.watch_address).unlink(missing_ok=True)
        self._answers.bind(self._board.watch_address)
        self._answers.settimeout(_SWEEP_SECONDS)
        self._held: defaultdict[int, list[_Held]] = defaultdict(list)
        self._meter = self._board.meter("watch")
        self._lock, self._closed = threading.Lock(), False
        self._thread = start_thread(self._release_when_due)

    def execute(self, requests: list[Request]) -> None:
        with self._meter.working(len(requests)):
            for request in requests:
                self._take(request)

    def finalize(self) -> None:
        self._closed = True
        self._thread.join()
        self._answers.close()

    def _take(self, request: Request) -> None:
        reply, ticket = Reply(request), array(request, "TICKET")
        index, number, chunk, step = ticket[0].tolist()
        slot = Slot(self._board, index % MAX_STREAMS, number)
        result = scalar(request, "RESULT")  # Only the last step has it.
        with self._lock:
            waiting = step >= 0 and slot.is_waiting(chunk)
            # An answer that nobody receives leaves a gap too.
            if (waiting or result) and request.is_cancelled():
                slot.close(RequestError("a chunk of this stream was cancelled"))
            elif waiting and step < len(WATCH_SECONDS):
                until = time.monotonic() + WATCH_SECONDS[step]
                self._held[slot.index].append(_Held(slot, chunk, step, until, reply))
                return
        if not result:
            reply(respond(TICKET=ticket))
        elif (text := result.decode(errors="replace")).startswith(FAILURE_PREFIX):
            reply(refuse(unpack_error(text) or RequestError(text)))
        else:
            reply(respond(**{name: array(request, name) for name in OUTPUTS}))

    def _release_when_due(self) -> None:
        sweep_at = 0.0
        while not self._closed:
            with suppress(TimeoutError):
                self._release(int(self._answers.recv(16)))
            if time.monotonic() >= sweep_at:
                sweep_at = time.monotonic() + _SWEEP_SECONDS
                for index in list(self._held):
                    self._release(index)

    def _release(self, index: int) -> None:
        """Let the chain go on for those of a slot's chunks that are answered, or long overdue."""
        now = time.monotonic()
        due: list[_Held] = []
        with self._lock:
            for held in self._held.pop(index, []):
                waits = now < held.until and held.slot.is_waiting(held.chunk)
                (self._held[index] if waits else due).append(held)
        for slot, chunk, step, _, reply in due:
            reply(respond(TICKET=np.array([[index, slot.ticket, chunk, step + 1]], np.int64)))
