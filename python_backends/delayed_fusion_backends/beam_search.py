"""The `beam_search` model: has windows encoded, searches them, and answers each chunk."""

import math
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial

from delayed_fusion.acoustic.encoder import WINDOWS_AT_ONCE
from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.repository.deployment import WATCH_SECONDS
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.results import Update
from delayed_fusion.search.protocol import Encoded
from delayed_fusion.stream_decoder import DecoderFactory
from delayed_fusion.windowing.window import Window
from delayed_fusion_backends import metrics
from delayed_fusion_backends.answers import Answer, Promise, pack_body
from delayed_fusion_backends.background import start_thread
from delayed_fusion_backends.board import Slot
from delayed_fusion_backends.calls import RemoteEncoder, RemoteLlm
from delayed_fusion_backends.capacity import EncoderCost
from delayed_fusion_backends.encoder_pool import EncoderPool, Job
from delayed_fusion_backends.messages import CutMessage, unpack_cut
from delayed_fusion_backends.scheduler import Chunk, Scheduler
from delayed_fusion_backends.tensors import (
    Reply,
    Request,
    array,
    own_board,
    refuse,
    repository_of,
    respond,
    scalar,
)


class _ChunkReply:
    """Triton's reply for one chunk: its answer, or after a while the promise of one."""

    def __init__(self, reply: Reply, slot: Slot, chunk: int) -> None:
        self.due = time.monotonic() + WATCH_SECONDS[0]
        self._reply: Reply | None = reply
        self._answer = Answer(slot.index, slot.ticket, chunk)
        self._board = slot.board

    def promise_if_unanswered(self) -> None:
        if self._reply:
            Promise(self._board, self._answer).make()
            self.send("")

    def send(self, body: str) -> None:
        if reply := self._reply:
            self._reply = None
            reply(respond(ANSWER=self._answer._replace(body=body).pack()))
        else:
            Promise(self._board, self._answer).keep(body)


class BeamSearchModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        self._manifest = manifest = Manifest.read(repository)
        self._instance = int(arguments["model_instance_name"].rpartition("_")[2])
        self._board = board = own_board()
        shapes = manifest.model.encoders
        self._encoders = {name: RemoteEncoder(board, name, shape) for name, shape in shapes.items()}
        self._replies: deque[_ChunkReply] = deque()  # Oldest first, until their time is up.
        self._counts = metrics.Counts("chunks_answered", "windows", "encoder_queue_seconds")
        self._gauges, self._newest = metrics.Gauges(), 0.0
        metrics.finalization_delay()

        batch = (
            max(shape.max_batch for shape in shapes.values()) if manifest.device == "cuda" else 1
        )
        self._cost = EncoderCost()
        self._pool = EncoderPool(WINDOWS_AT_ONCE * batch, self._count_window)
        decoders = DecoderFactory.load(repository, manifest)
        self._scheduler = Scheduler(decoders, self._encode, RemoteLlm(board), board, self._sweep)
        self._is_first_request = True

    def execute(self, requests: list[Request]) -> None:
        if self._is_first_request and self._board.claim("calibration"):
            start_thread(self._calibrate)
        self._is_first_request = False
        for request in requests:
            reply, samples = Reply(request), array(request, "SAMPLES")[0]
            try:
                message, cut = unpack_cut(
                    scalar(request, "CUT"), samples, self._board.server["key"]
                )
            except RequestError as error:
                reply(refuse(error))
                continue
            self._newest = max(self._newest, message.made_at)
            slot = Slot(self._board, message.slot, message.ticket)
            slot.write(chunks_taken=cut.index + 1)
            self._replies.append(chunk_reply := _ChunkReply(reply, slot, cut.index))
            answer = partial(self._answer, chunk_reply, message)
            self._scheduler.submit(Chunk(slot, cut, message.options, answer))

    def finalize(self) -> None:
        self._scheduler.close()
        self._pool.close()
        metrics.release()

    def _answer(
        self,
        reply: _ChunkReply,
        message: CutMessage,
        result: Update | DelayedFusionError,
        live: bool,
    ) -> None:
        self._counts.add(chunks_answered=1)
        if live and isinstance(result, Update):
            now = result.stats.audio_seconds + time.time() - message.made_at
            for word in result.words:
                metrics.finalization_delay().observe(now - word.end)
        reply.send(pack_body(result))

    def _encode(self, options: Options, window: Window, due: float = math.inf) -> Future[Encoded]:
        def encode() -> Encoded:
            inputs = self._manifest.model.encoder_inputs(window, options)
            return {name: self._encoders[name](features) for name, features in inputs.items()}

        return self._pool.submit(Job(due, len(window.samples) / SAMPLE_RATE, encode))

    def _count_window(self, job: Job, waited: float, took: float) -> None:
        self._counts.add(windows=1, encoder_queue_seconds=waited)
        if job.due < math.inf:
            self._cost.observe(took / job.seconds)

    def _calibrate(self) -> None:
        """No model can call another until the server is ready, which its first request shows."""
        options = self._manifest.resolve(Options(stream=True))
        with suppress(CancelledError, DelayedFusionError):  # Admission then goes by the lag alone.
            self._cost.calibrate(partial(self._encode, options), self._pool.workers)
        self._board.server["encoder_cost"] = self._cost.seconds
        self._board.server["calibrated"] = True

    def _sweep(self, live_lag: float) -> None:
        while self._replies and self._replies[0].due <= time.monotonic():
            self._replies.popleft().promise_if_unanswered()
        self._board.searches[self._instance] = live_lag, self._pool.longest_wait()
        if self._cost.seconds:
            self._board.server["encoder_cost"] = self._cost.seconds
        self._counts.publish()
        self._gauges.set(last_window_timestamp_seconds=self._newest)
