"""The `beam_search` model: has windows encoded, searches them, and answers each chunk."""

import math
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial

from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.options import SAMPLE_RATE, Options
from delayed_fusion.repository.deployment import WATCH_SECONDS
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.results import Update
from delayed_fusion.stream_decoder import DecoderFactory, Encoding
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
    borrowed,
    bytes_tensor,
    instance_of,
    own_board,
    refuse,
    repository_of,
    respond,
)

# Each observation is a call to Triton's process, so a busy search makes only this many at a time.
_DELAYS_AT_ONCE = 16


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
            reply(respond(ANSWER=bytes_tensor(self._answer._replace(body=body).pack())))
        else:
            Promise(self._board, self._answer).keep(body)


class BeamSearchModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        self._manifest = manifest = Manifest.read(repository)
        self._instance = instance_of(arguments)
        self._board = board = own_board()
        self._replies: deque[_ChunkReply] = deque()  # Oldest first, until their time is up.
        self._counts = metrics.Counts("chunks_answered", "windows", "encoder_queue_seconds")
        self._gauges, self._newest = metrics.Gauges(), 0.0
        self._delays: list[float] = []
        metrics.finalization_delay()

        self._cost = EncoderCost()
        self._pools = {
            name: EncoderPool(RemoteEncoder(board, name), manifest.batching(name), self._count_call)
            for name in manifest.model.encoders
        }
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
                    borrowed(request, "CUT").tobytes(), samples, self._board.server["key"]
                )
            except RequestError as error:
                reply(refuse(error))
                continue
            self._newest = max(self._newest, message.made_at)
            slot = Slot(self._board, message.slot, message.ticket)
            slot.write(chunks_taken=cut.index + 1)
            self._replies.append(chunk_reply := _ChunkReply(reply, slot, cut.index))
            answer = partial(self._answer, chunk_reply, message)
            self._scheduler.submit(Chunk(slot, cut, message.options, message.overheard, answer))

    def finalize(self) -> None:
        self._scheduler.close()
        for pool in self._pools.values():
            pool.close()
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
            self._delays += [now - word.end for word in result.words]
            if message.cut[-1]:
                self._publish_delays()
        reply.send(pack_body(result))

    def _encode(self, options: Options, window: Window, due: float = math.inf) -> Encoding:
        inputs, seconds = self._manifest.model.encoder_inputs(window, options), window.seconds
        return {n: self._pools[n].submit(Job(due, seconds, rows)) for n, rows in inputs.items()}

    def _count_call(self, jobs: list[Job], started: float, took: float) -> None:
        waited = sum(started - job.queued_at for job in jobs)
        self._counts.add(windows=len(jobs), encoder_queue_seconds=waited)
        if jobs[0].due < math.inf and len(self._pools) == 1:
            self._cost.observe(took / sum(job.seconds for job in jobs))

    def _calibrate(self) -> None:
        """No model can call another until the server is ready, which its first request shows."""
        options = self._manifest.resolve(Options(stream=True))
        model = self._manifest.model
        frame_seconds = model.windower(options).frame_samples / SAMPLE_RATE
        seconds = round(model.live_window_seconds(options) / frame_seconds) * frame_seconds
        at_once = min(pool.capacity for pool in self._pools.values())
        with suppress(CancelledError, DelayedFusionError):  # Admission then goes by the lag alone.
            self._cost.calibrate(partial(self._encode, options), seconds, at_once)
        self._board.server["encoder_cost"] = self._cost.seconds
        self._board.server["calibrated"] = True

    def _sweep(self, live_lag: float) -> None:
        while self._replies and self._replies[0].due <= time.monotonic():
            self._replies.popleft().promise_if_unanswered()
        file_wait = max(pool.longest_wait() for pool in self._pools.values())
        self._board.searches[self._instance] = live_lag, file_wait
        if self._cost.seconds:
            self._board.server["encoder_cost"] = self._cost.seconds
        self._counts.publish()
        self._publish_delays()
        self._gauges.set(last_window_timestamp_seconds=self._newest)

    def _publish_delays(self) -> None:
        delays, self._delays = self._delays, []
        for delay in delays[:: math.ceil(len(delays) / _DELAYS_AT_ONCE) or 1]:
            metrics.finalization_delay().observe(delay)
