"""Interleaves all streams' searches, in one thread that never waits for a model.

A round resumes each stream that can go on for one slice of work, and then sends the requests that
are waiting to the LLM. Urgent streams go first, and then those that have used the least.
"""

import queue
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from delayed_fusion.errors import DelayedFusionError, RequestError, UnavailableError
from delayed_fusion.fusion.driver import ask
from delayed_fusion.fusion.task import Running, Task
from delayed_fusion.llm.request import ScoreFunction, ScoreRequest, Scores
from delayed_fusion.options import Options
from delayed_fusion.results import Update, Word
from delayed_fusion.stream_decoder import DecoderFactory, Encoding, EncodingQueue, StreamDecoder
from delayed_fusion.windowing.window import Cut, Window
from delayed_fusion_backends.background import start_thread
from delayed_fusion_backends.board import Board, Health, Slot
from delayed_fusion_backends.capacity import LiveLag
from delayed_fusion_backends.fairness import Pace, SearchCredit

# In one round, streams that are not urgent get no new slice after this long.
ROUND_SECONDS = 0.02
# They stay out of the LLM calls of urgent streams, until they have waited this long.
LLM_PATIENCE_SECONDS = 1.0
MAX_LLM_REQUESTS = 256
SWEEP_SECONDS = 0.25
# A chunk with no window has a cost too, so that a flood of them is also stopped.
_LEAST_CHUNK_SECONDS = 0.02

Answer = Scores | DelayedFusionError | None
Encode = Callable[[Options, Window, float], Encoding]
"""Queues a window for the encoder, with the time at which it is due."""


@dataclass(frozen=True)
class Chunk:
    """`options` come with a stream's first chunk. `reply` is called exactly once."""

    slot: Slot
    cut: Cut
    options: Options | None
    overheard: Sequence[Word]
    reply: Callable[[Update | DelayedFusionError, bool], object]

    @property
    def seconds(self) -> float:
        return max(sum(window.seconds for window in self.cut.windows), _LEAST_CHUNK_SECONDS)


class _Stream:
    """A stream's unanswered chunks, and the task that decodes the first of them."""

    def __init__(self, slot: Slot, options: Options, encode: Encode) -> None:
        self.slot, self.options = slot, options
        self.pace, self.credit = Pace(options), SearchCredit()
        self.encodings = EncodingQueue(lambda w: encode(options, w, self.pace.add(w)))
        self.decoder: StreamDecoder | None = None
        self.chunks: deque[Chunk] = deque()
        self.received, self.queued_seconds = 0, 0.0
        self.task: Running[Update] | None = None
        self.timed_from: float | None = None  # When the task began, if it has been urgent since.

    def is_urgent(self, now: float) -> bool:
        return self.pace.due <= now and self.credit.balance(now) > 0

    def rank(self, now: float) -> tuple[bool, float]:
        return not self.is_urgent(now), -self.credit.balance(now)


class Scheduler:
    """`on_sweep` is called a few times a second, with the live lag."""

    def __init__(
        self,
        decoders: DecoderFactory,
        encode: Encode,
        score: ScoreFunction,
        board: Board,
        on_sweep: Callable[[float], object],
    ) -> None:
        self._decoders, self._encode, self._score = decoders, encode, score
        self._board, self._on_sweep = board, on_sweep
        self._meter, self._lag = board.meter("beam_search"), LiveLag()
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._streams: dict[int, _Stream] = {}  # By ticket.
        self._ready: dict[_Stream, Answer] = {}
        self._asking: dict[_Stream, tuple[ScoreRequest, float]] = {}  # With the time of asking.
        self._llm, self._llm_is_busy = ThreadPoolExecutor(1), False
        self._opener = ThreadPoolExecutor(2)
        self._closed = False
        self._thread = start_thread(self._run)

    def submit(self, chunk: Chunk) -> None:
        self._events.put(partial(self._accept, chunk))

    def close(self) -> None:
        self._closed = True
        self._thread.join()
        for pool in (self._llm, self._opener):
            pool.shutdown(cancel_futures=True)

    def _run(self) -> None:
        sweep_at = 0.0
        while not self._closed:
            self._handle_events(wait=not self._ready)
            if time.monotonic() >= sweep_at:
                self._sweep()
                sweep_at = time.monotonic() + SWEEP_SECONDS
            if self._ready:
                with self._meter.working(len(self._ready)):
                    self._run_round()
            if self._asking and not self._llm_is_busy:
                self._call_llm()
        for stream in list(self._streams.values()):
            self._end(stream, UnavailableError("the server is stopping"))

    def _handle_events(self, wait: bool) -> None:
        with suppress(queue.Empty):
            self._events.get(wait, SWEEP_SECONDS)()
        for _ in range(self._events.qsize()):
            self._events.get()()

    def _run_round(self) -> None:
        began = time.monotonic()
        for stream in sorted(self._ready, key=lambda stream: stream.rank(began)):
            if not stream.is_urgent(now := time.monotonic()):
                stream.timed_from = None
                if now - began > ROUND_SECONDS:
                    return
            self._resume(stream, self._ready.pop(stream))
            stream.credit.spend(time.monotonic() - now, now)

    def _resume(self, stream: _Stream, answer: Answer) -> None:
        """Run one slice, and file the stream under what it needs next."""
        assert stream.task
        stream.task.resume(answer)
        if stream.task.done:
            self._finish_chunk(stream, stream.task.result)
        elif isinstance(need := stream.task.need, ScoreRequest):
            self._asking[stream] = need, time.monotonic()
        elif need and not need.done():
            need.add_done_callback(lambda _: self._events.put(partial(self._wake, stream, None)))
        else:
            self._ready[stream] = None

    def _wake(self, stream: _Stream, answer: Answer) -> None:
        if stream.task:  # Or it has ended meanwhile.
            self._ready[stream] = answer

    def _call_llm(self) -> None:
        """The LLM answers in order, and only as much as fits in one short call."""
        now = time.monotonic()
        streams = sorted(self._asking, key=lambda stream: stream.rank(now))
        if streams[0].is_urgent(now):
            overdue = now - LLM_PATIENCE_SECONDS
            streams = [s for s in streams if s.is_urgent(now) or self._asking[s][1] < overdue]
        streams = streams[:MAX_LLM_REQUESTS]
        requests = [self._asking.pop(stream)[0] for stream in streams]
        self._llm_is_busy = True
        call = self._llm.submit(ask, self._score, requests)
        call.add_done_callback(lambda _: self._events.put(partial(self._deliver, streams, call)))

    def _deliver(
        self, streams: list[_Stream], call: Future[Sequence[Scores | DelayedFusionError]]
    ) -> None:
        self._llm_is_busy = False
        for stream, answer in zip(streams, call.result(), strict=True):
            if isinstance(answer, Scores):
                stream.credit.spend(answer.seconds, time.monotonic())
            self._wake(stream, answer)

    def _accept(self, chunk: Chunk) -> None:
        slot = chunk.slot
        if chunk.options and slot.is_open and slot.ticket not in self._streams:
            self._streams[slot.ticket] = _Stream(slot, chunk.options, self._encode)
        if not (stream := self._streams.get(slot.ticket)):
            slot.close(RequestError("an earlier chunk of this stream was lost or cancelled"))
            chunk.reply(slot.error, False)
            return
        stream.chunks.append(chunk)
        if error := self._refusal(stream, chunk):
            self._end(stream, error)
            return
        stream.received += 1
        stream.queued_seconds += chunk.seconds
        stream.encodings.add(chunk.cut.windows)
        if not stream.task:
            self._start_chunk(stream)

    def _refusal(self, stream: _Stream, chunk: Chunk) -> RequestError | None:
        if chunk.cut.index != stream.received:
            return RequestError(f"chunk {stream.received} of this stream was lost or cancelled")
        if stream.queued_seconds > (limit := self._decoders.manifest.deployment.max_queue_seconds):
            return RequestError(
                f"this stream's queue is past the limit of {limit:g} s of audio:"
                " wait for answers before you send more"
            )
        return None

    def _start_chunk(self, stream: _Stream) -> None:
        now = time.monotonic()
        stream.task = Running(self._decode(stream, stream.chunks[0]))
        stream.timed_from = now if stream.is_urgent(now) else None
        self._ready[stream] = None

    def _decode(self, stream: _Stream, chunk: Chunk) -> Task[Update]:
        has_terms = stream.options.hotwords or stream.options.context
        if not stream.decoder and has_terms:  # A long list takes long to compile.
            yield (opening := self._opener.submit(self._decoders.open, stream.options))
            stream.decoder, stream.timed_from = opening.result(), None
        stream.decoder = stream.decoder or self._decoders.open(stream.options)
        return (yield from stream.decoder.decode(chunk.cut, stream.encodings, chunk.overheard))

    def _finish_chunk(self, stream: _Stream, result: Update | DelayedFusionError) -> None:
        if isinstance(result, DelayedFusionError):
            self._end(stream, result)
            return
        chunk, stream.task, now = stream.chunks.popleft(), None, time.monotonic()
        stream.queued_seconds -= chunk.seconds
        if chunk.cut.windows and stream.timed_from and stream.is_urgent(now):
            steps = stream.options.step_seconds * len(chunk.cut.windows)
            self._lag.observe((now - stream.timed_from) / steps)
        stream.slot.write(worked_at=now)
        if chunk.cut.last:  # Before the reply, so that the client's next stream finds room.
            self._end(stream, None)
        chunk.reply(result, stream.options.stream)
        if stream.chunks:
            self._start_chunk(stream)

    def _end(self, stream: _Stream, error: DelayedFusionError | None) -> None:
        """Free all that a stream holds, and fail the chunks that it has in hand."""
        stream.slot.close(error)
        stream.encodings.cancel()
        stream.task = None
        del self._streams[stream.slot.ticket]
        self._ready.pop(stream, None)
        self._asking.pop(stream, None)
        while stream.chunks:
            stream.chunks.popleft().reply(error or stream.slot.error, False)

    def _sweep(self) -> None:
        """End the streams that others have closed, and show that the rest are being worked on."""
        hung = self._board.server["health"] == Health.HUNG
        for stream in list(self._streams.values()):
            if not stream.slot.is_open:
                self._end(stream, stream.slot.error)
            elif stream.chunks and hung:
                self._end(stream, UnavailableError("a model on the server has hung"))
            elif stream.chunks:
                stream.slot.write(worked_at=time.monotonic())
        self._on_sweep(self._lag.current())
