"""The `frontend` model: admits streams, and cuts their chunks into windows."""

import queue
import secrets
import threading
import time
from collections.abc import Mapping

from delayed_fusion.errors import BusyError, DelayedFusionError, ExpiredError, ModelError
from delayed_fusion.repository.manifest import FORMAT_VERSION, Manifest
from delayed_fusion.results import Word
from delayed_fusion.windowing.window import Cut
from delayed_fusion.wire import OVERHEARD, unpack_overheard
from delayed_fusion_backends import metrics
from delayed_fusion_backends.admission import Admission
from delayed_fusion_backends.background import start_thread
from delayed_fusion_backends.board import Health
from delayed_fusion_backends.calls import end_sequence
from delayed_fusion_backends.messages import pack_cut
from delayed_fusion_backends.streams import SequenceId, Stream, Streams
from delayed_fusion_backends.tensors import (
    Request,
    Response,
    array,
    bytes_tensor,
    ends,
    own_board,
    parameter,
    refuse,
    repository_of,
    respond,
    scalar,
    starts,
)

_SWEEP_SECONDS = 0.25


class FrontendModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        manifest = Manifest.read(repository_of(arguments))
        if manifest.format_version < FORMAT_VERSION:
            raise ModelError(
                "this export's Triton configs are from an earlier release:"
                " run it with `delayed-fusion serve`, or convert it with `delayed-fusion upgrade`"
            )
        self._board = own_board()
        with self._board.locked():
            self._board.server["key"] = self._board.server["key"] or secrets.token_hex(16)
        self._meter = self._board.meter("frontend")
        self._admission = Admission(self._board, manifest.deployment)
        self._released: queue.SimpleQueue[tuple[SequenceId, bool] | None] = queue.SimpleQueue()
        self._streams = Streams(
            manifest, self._board, self._admission, lambda *ended: self._released.put(ended)
        )
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._counts = metrics.Counts(
            "audio_seconds",
            "chunks_received",
            "chunks_answered",
            "streams_refused",
            "streams_failed",
            "streams_evicted",
        )
        self._gauges = metrics.Gauges()
        self._gauges.set(ready=1, live_load_ratio=0, live_lag_ratio=0)
        self._report()
        self._threads = start_thread(self._sweep), start_thread(self._end_sequences)

    def execute(self, requests: list[Request]) -> list[Response]:
        with self._meter.working(len(requests)), self._lock:
            responses = list(map(self._answer, requests))
            if self._has_news:  # Counts of mere chunks can wait for the next sweep.
                self._report()
        return responses

    def finalize(self) -> None:
        self._closed.set()
        self._released.put(None)
        for thread in self._threads:
            thread.join()
        self._board.remove()
        metrics.release()

    def _answer(self, request: Request) -> Response:
        if ends(request) and not starts(request) and request.correlation_id() not in self._streams:
            return refuse(ExpiredError("this stream has been dropped"))  # As by `end_sequence`.
        self._counts.add(chunks_received=1)
        self._has_news |= starts(request) or ends(request)
        try:
            overheard = unpack_overheard(parameter(request, OVERHEARD) or "[]")
            return self._respond(*self._push(request), overheard)
        except DelayedFusionError as error:
            self._streams.fail(request.correlation_id(), error)
            refused = starts(request) and isinstance(error, BusyError)
            failed = starts(request) and not refused
            self._counts.add(chunks_answered=1, streams_refused=refused, streams_failed=failed)
            return refuse(error)

    def _push(self, request: Request) -> tuple[Stream, Cut]:
        key, last, chunk = request.correlation_id(), ends(request), array(request, "AUDIO")[0]
        if starts(request):
            stream = self._streams.start(key, scalar(request, "OPTIONS") or "{}", whole=last)
        else:
            stream = self._streams.get(key)
        cut = stream.push(chunk, scalar(request, "OFFSET"), last, bool(scalar(request, "END_TURN")))
        if last:
            self._streams.end(key)
        self._counts.add(audio_seconds=len(chunk) / stream.options.sample_rate)
        return stream, cut

    def _respond(self, stream: Stream, cut: Cut, overheard: list[Word]) -> Response:
        slot = stream.slot
        message, samples = pack_cut(
            cut,
            self._board.server["key"],
            slot=slot.index,
            ticket=slot.ticket,
            options=None if cut.index else stream.options,
            overheard=overheard,
            made_at=time.time(),
        )
        return respond(CUT=bytes_tensor(message), SAMPLES=samples[None])

    def _sweep(self) -> None:
        while not self._closed.wait(_SWEEP_SECONDS):
            with self._lock:
                self._streams.sweep()
                load, lag = self._admission.live_load, self._admission.live_lag
                ready = float(self._board.server["health"] == Health.READY)
                self._gauges.set(ready=ready, live_load_ratio=load, live_lag_ratio=lag)
                self._report()

    def _end_sequences(self) -> None:
        while (ended := self._released.get()) and not self._closed.is_set():
            if ended[0] not in self._streams:  # Or the id has been used again.
                end_sequence(self._board, *ended)

    def _report(self) -> None:
        self._has_news = False
        self._counts.add(streams_evicted=self._streams.take_evicted())
        self._counts.publish()
        self._gauges.set_share(live_streams=len(self._streams))
