"""The frontend's streams by sequence id, and the ids of those that have failed."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from delayed_fusion.arrays import Floats
from delayed_fusion.errors import BusyError, DelayedFusionError, ExpiredError, RequestError
from delayed_fusion.options import Options
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.windowing.window import Cut
from delayed_fusion.windowing.windower import Windower
from delayed_fusion.wire import ABANDON_OFFSET
from delayed_fusion_backends.admission import GAVE_WAY, Admission
from delayed_fusion_backends.board import Board, Slot

SequenceId = int | str
# A live stream's demand starts as that of unbroken speech, and follows this much of its audio.
_DEMAND_SECONDS = 60
_ID_TAKEN = "two streams have used this sequence id: choose each id at random"
_KEPT_CAUSE_CHARACTERS = 500


class Stream:
    """What the frontend holds of a stream."""

    def __init__(
        self, key: SequenceId, options: Options, windower: Windower, slot: Slot, demand: float
    ) -> None:
        self.key = key
        self.options = options
        self.slot = slot
        self._windower = windower
        self._demand = demand
        self._sent = 0  # Samples from the client, at its own rate.

    def push(self, chunk: Floats, offset: int | None, last: bool, end_turn: bool) -> Cut:
        """`offset` is the client's count of the samples before this chunk."""
        if offset == ABANDON_OFFSET:
            raise RequestError("the client has abandoned this stream")
        if offset is not None and offset != self._sent:
            raise RequestError(
                f"a chunk was lost, repeated or reordered: its offset is {offset}, not {self._sent}"
            )
        cut = self._windower.push(chunk, last, end_turn)
        self._sent += len(chunk)
        if self.options.stream:
            seconds = len(chunk) / self.options.sample_rate
            encoded = sum(window.seconds for window in cut.windows)
            self._demand *= math.exp(-seconds / _DEMAND_SECONDS)
            self._demand += encoded / max(_DEMAND_SECONDS, seconds)
        self.slot.write(
            heard_at=time.monotonic(), live_demand=self._demand, chunks_cut=cut.index + 1
        )
        return cut


@dataclass
class _Failure:
    """Why a stream failed, and whether the search has seen its id.

    While `unaware` clients may still send under the id, it is given to no new stream.
    """

    error: DelayedFusionError
    searched: bool
    unaware: float
    since: float


class Streams:
    """A stream that has failed stays failed, so that no gap in it passes for a transcript.

    Triton holds a place for each id until it sees END, which a failed stream may never send. So
    when there are too many, `release` is called to end the oldest in Triton, with `searched`.
    """

    def __init__(
        self,
        manifest: Manifest,
        board: Board,
        admission: Admission,
        release: Callable[[SequenceId, bool], object],
    ) -> None:
        self._evicted = 0
        self._manifest, self._limits = manifest, manifest.deployment
        self._board = board
        self._admission = admission
        self._release = release
        self._sending: dict[SequenceId, Stream] = {}  # Until their END, oldest first.
        self._by_slot: dict[int, Stream] = {}  # Until their last answer.
        self._failed: OrderedDict[SequenceId, _Failure] = OrderedDict()

    def __len__(self) -> int:
        return len(self._sending)

    def __contains__(self, key: SequenceId) -> bool:
        return key in self._sending or key in self._failed

    def start(self, key: SequenceId, options_json: str | bytes, whole: bool) -> Stream:
        """Admit a stream. One that comes `whole`, in one request, cannot be mixed with another."""
        if self._open_stream(key):  # Nothing would tell their chunks apart, so neither goes on.
            self.fail(key, RequestError(_ID_TAKEN), unaware=math.inf)
        if (barred := self._is_barred(key)) and not whole:
            raise RequestError(_ID_TAKEN)
        options = self._manifest.resolve(Options.from_json(options_json))
        model = self._manifest.model
        demand = options.stream * model.live_window_seconds(options) / options.step_seconds
        slot = self._admission.admit(demand)
        if former := self._by_slot.get(slot.index):
            self._retire(former)
        stream = Stream(key, options, model.windower(options), slot, demand)
        self._sending[key] = self._by_slot[slot.index] = stream
        if not barred:
            self._failed.pop(key, None)
        return stream

    def get(self, key: SequenceId) -> Stream:
        if stream := self._open_stream(key):
            return stream
        if not (failure := self._failed.get(key)):
            raise ExpiredError("this stream was idle past the server's limit")
        failure.unaware = max(0, failure.unaware - 1)
        if not failure.unaware:
            self._board.bar(key, 0)
        raise _copy(failure.error)

    def end(self, key: SequenceId) -> None:
        del self._sending[key]

    def fail(self, key: SequenceId, error: DelayedFusionError, unaware: float = 0) -> None:
        if stream := self._sending.pop(key, None):
            stream.slot.close(error)
            del self._by_slot[stream.slot.index]
        if key not in self._failed:
            self._failed[key] = _Failure(_copy(error), bool(stream), unaware, time.monotonic())
            if unaware:  # Once the id has had an END, Triton may give it to another frontend.
                self._board.bar(key, 2 * self._limits.max_idle_seconds)
        if len(self._failed) > self._limits.max_failed_streams // self._limits.frontend_instances:
            oldest, failure = self._failed.popitem(last=False)
            self._release(oldest, failure.searched)

    def take_evicted(self) -> int:
        """How many streams have been dropped for being idle, since the last call."""
        count, self._evicted = self._evicted, 0
        return count

    def sweep(self) -> None:
        """Let go of what is no longer needed. Call it a few times a second."""
        self._admission.expire()
        for stream in [s for s in self._by_slot.values() if not s.slot.is_open]:
            self._retire(stream)
        live = [stream for stream in self._sending.values() if stream.options.stream]
        if count := self._admission.streams_to_shed(len(live)):
            for stream in live[-count:]:
                overloaded = BusyError("the server can no longer keep up with this live stream")
                self.fail(stream.key, overloaded, unaware=1)
        oldest = time.monotonic() - self._limits.triton_idle_seconds
        while self._failed and next(iter(self._failed.values())).since < oldest:
            self._failed.popitem(last=False)

    def _is_barred(self, key: SequenceId) -> bool:
        """Whether a client that has not been told of a failure may still send under this id."""
        if not (failure := self._failed.get(key)):
            return self._board.is_barred(key)
        recent = time.monotonic() - failure.since < 2 * self._limits.max_idle_seconds
        return (bool(failure.unaware) and recent) or self._board.is_barred(key)

    def _open_stream(self, key: SequenceId) -> Stream | None:
        if (stream := self._sending.get(key)) and not stream.slot.is_open:
            self._retire(stream)
        return self._sending.get(key)

    def _retire(self, stream: Stream) -> None:
        """Forget a stream whose slot has been closed."""
        error = stream.slot.error
        if stream.key in self._sending and stream.slot.is_reused:
            error = ExpiredError(GAVE_WAY)
        evicted = isinstance(error, ExpiredError)
        self._evicted += evicted
        if self._sending.get(stream.key) is stream:
            self.fail(stream.key, error, unaware=evicted)
            return
        del self._by_slot[stream.slot.index]
        if evicted:  # It sent END, but that never reached the search.
            self._release(stream.key, True)


def _copy(error: DelayedFusionError) -> DelayedFusionError:
    """Without the traceback, which holds the audio, or all of a long name that a client gave."""
    return type(error)(str(error)[:_KEPT_CAUSE_CHARACTERS])
