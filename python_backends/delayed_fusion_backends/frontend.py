"""The `frontend` model."""

import time
from collections.abc import Mapping

import numpy as np

from delayed_fusion.acoustic.frontend import Frontend
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import BusyError, RequestError
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.repository import Manifest
from delayed_fusion_backends import metrics
from delayed_fusion_backends.admission import Backlog, admit
from delayed_fusion_backends.messages import WindowMessage
from delayed_fusion_backends.sequences import Sequences, ends, starts
from delayed_fusion_backends.tensors import Request, Response, array, repository_of, respond, scalar


class FrontendModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._manifest = Manifest.read(repository_of(arguments))
        self._limits = self._manifest.deployment
        self._streams = Sequences[tuple[Frontend, Backlog]](
            self._limits.max_idle_seconds, lambda count: self._report(streams_evicted=count)
        )
        self._report(chunks_received=0, audio_seconds=0, streams_refused=0, streams_evicted=0)
        self._manifest.acoustic.encoder_input(np.ones(SAMPLE_RATE, np.float32))  # Warm up.

    def execute(self, requests: list[Request]) -> list[Response]:
        # Counted first, so that a server that starts to drain now waits for them.
        metrics.count(chunks_received=len(requests))
        self._heard = 0.0
        responses = list(map(self._answer, requests))
        self._report(audio_seconds=self._heard)
        return responses

    def finalize(self) -> None:
        self._streams.close()
        metrics.release()

    def _answer(self, request: Request) -> Response:
        try:
            message, samples = self._push(request)
        except (BusyError, RequestError) as error:
            self._streams.put(request, error)
            if (busy := isinstance(error, BusyError)) and starts(request):
                metrics.count(streams_refused=1)
            message, samples = WindowMessage(refusal=str(error), busy=busy), np.empty(0, np.float32)
        features, length = self._manifest.acoustic.encoder_input(samples)
        outputs = {"FEATURES": features[None], "LENGTH": np.array([[length]], np.int32)}
        if attention := self._manifest.attention_spec:
            segments = message.window.segments if message.window else ()
            features, count = attention.encoder_input(samples, segments)
            outputs |= {"SEGMENTS": features[None], "SEGMENT_COUNT": np.array([[count]], np.int32)}
        return respond(**outputs, WINDOW=message.model_dump_json())

    def _push(self, request: Request) -> tuple[WindowMessage, Floats]:
        if starts(request):
            admit(len(self._streams), self._limits)
            options = self._manifest.resolve(Options.from_json(scalar(request, "OPTIONS") or "{}"))
            frontend = self._manifest.frontend(options)
            backlog = Backlog(self._limits.max_queue_seconds)
        else:
            options, (frontend, backlog) = None, self._streams.get(request)
        before, chunk = frontend.received, array(request, "AUDIO")[0]
        window, samples = frontend.push(chunk, ends(request), scalar(request, "OFFSET"))
        self._heard += (window.received - before) / SAMPLE_RATE
        message = WindowMessage(window=window, options=options, made_at=time.time())
        # An empty window has a cost too, so that a flood of them is also stopped.
        backlog.add(message.made_at, max(len(samples) / SAMPLE_RATE, 0.02))
        self._streams.put(request, (frontend, backlog))
        return message, samples

    def _report(self, **amounts: float) -> None:
        metrics.count(**amounts)
        metrics.metric("live_streams").set(len(self._streams))
