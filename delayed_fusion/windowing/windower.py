"""Takes a stream's chunks, skips its silence, and decides when to cut a window."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.pauses import PauseDetector
from delayed_fusion.audio.resampling import Resampler
from delayed_fusion.errors import RequestError
from delayed_fusion.options import MAX_CHUNK_SECONDS, SAMPLE_RATE, Options
from delayed_fusion.windowing.activity import is_steady
from delayed_fusion.windowing.window import Cut, Window

SECOND = SAMPLE_RATE
# Large enough for samples on a 32-bit integer scale, and small enough to square.
_MAX_AMPLITUDE = 2.0**32
# A resampler holds back a few samples. Steps end this much early, so that a chunk as long as a
# step completes one at any sample rate.
_RESAMPLER_DELAY = SECOND // 100


class Tick(Enum):
    """Why the audio is looked at."""

    STEP = auto()
    PAUSE = auto()
    TURN_END = auto()


class Windower(ABC):
    """Cuts the same windows however the client cut the audio into chunks.

    It looks at the audio only at ticks, whose positions the audio and the options fix, and then
    only at what came before the tick. A subclass says where windows begin and end.
    """

    def __init__(self, options: Options, frame_samples: int) -> None:
        self._options = options
        self.frame_samples = frame_samples
        self._resampler = Resampler(options.sample_rate)
        self._pauses = PauseDetector(SAMPLE_RATE, options.turn_silence) if options.stream else None
        self._chunks = self._steps = 0
        self._pieces: list[Floats] = []  # The audio from `_start` to `_received`.
        self._start = self._received = 0
        self._overlaps = False  # The held audio begins inside a window that has not closed.
        self._silent_until = 0

    def push(self, chunk: Floats, last: bool = False, end_turn: bool = False) -> Cut:
        samples = self._resample(chunk, last)
        if len(samples):
            self._pieces.append(samples)
        self._received += len(samples)
        ticks = self._ticks(samples)
        if ends_turn := last or end_turn:
            ticks.append((self._received, Tick.TURN_END))
        windows = tuple(window for tick in ticks for window in self._look(*tick))
        self._chunks += 1
        return Cut(self._chunks - 1, self._received, windows, self._silent_until, ends_turn, last)

    @abstractmethod
    def _cut(self, position: int, tick: Tick) -> Iterator[Window]:
        """The windows that are due, when the audio held before `position` is not all silence."""

    def _resample(self, chunk: Floats, last: bool) -> Floats:
        rate = self._options.sample_rate
        if len(chunk) > MAX_CHUNK_SECONDS * rate:
            raise RequestError(
                f"a chunk of {len(chunk) / rate:.0f} s is past the limit of {MAX_CHUNK_SECONDS} s:"
                " send the audio in several requests"
            )
        if not max(chunk.max(initial=0), -chunk.min(initial=0)) <= _MAX_AMPLITUDE:
            raise RequestError("the audio holds samples that are NaN, infinite or absurdly large")
        return self._resampler.push(chunk, last)

    def _ticks(self, samples: Floats) -> list[tuple[int, Tick]]:
        """The steps and pauses that lie in the newest `samples`, in order."""
        ticks, step = {}, self._options.step_seconds * SECOND
        while (position := round((self._steps + 1) * step) - _RESAMPLER_DELAY) <= self._received:
            ticks[position] = Tick.STEP
            self._steps += 1
        if self._pauses:
            ticks |= dict.fromkeys(self._pauses.push(samples), Tick.PAUSE)
        return sorted(ticks.items())

    def _look(self, position: int, tick: Tick) -> Iterator[Window]:
        if self._overlaps or self._skip_to_speech(position, tick):
            yield from self._cut(position, tick)
            if not self._overlaps:  # A window may have left out the silence that followed it.
                self._skip_to_speech(position, tick)

    def _audio(self, position: int) -> Floats:
        """What is held before `position`."""
        if len(self._pieces) != 1:
            self._pieces = [np.concatenate([np.empty(0, np.float32), *self._pieces])]
        return self._pieces[0][: position - self._start]

    def _window(self, end: int, trusted: int, closes: bool, ends_turn: bool) -> Window:
        """The first `end` samples of the held audio, of which the search may take `trusted`."""
        start, samples = self._start, self._audio(self._start + end)
        bounds = start, start + end, start + trusted
        ends_loud = not closes and self._is_loud(start + end)
        return Window(*bounds, closes, ends_turn, self._silent_until, samples, ends_loud)

    def _is_loud(self, position: int) -> bool:
        """Whether a live tick follows less than half of the quiet that ends a turn."""
        least = self._options.turn_silence / 2
        return bool(self._pauses and self._pauses.quiet_seconds(position) < least)

    def _drop(self, samples: int) -> None:
        """Forget the oldest audio. Whole frames only, so that all windows share one frame grid."""
        samples -= samples % self.frame_samples
        self._pieces = [self._audio(self._received)[samples:]]
        self._start += samples

    def _skip_to_speech(self, position: int, tick: Tick) -> bool:
        """Drop leading silence but for its last second, and say if anything else is left."""
        while len(audio := self._audio(position)[: 2 * SECOND]) >= SECOND and is_steady(audio):
            if len(audio) < 2 * SECOND:
                self._silent_until = position
                return False
            self._drop(SECOND)
        self._silent_until = max(self._silent_until, self._start)
        if len(audio) >= SECOND:
            return True
        # Audio too short to judge may be one clipped word.
        return tick is not Tick.STEP and len(audio) >= SECOND // 10 and bool(audio.any())


def speech_end(audio: Floats) -> int:
    """The length of `audio` without trailing silence, but for the first second or two of that."""
    end = len(audio)
    while end >= 3 * SECOND and is_steady(audio[end - 2 * SECOND : end]):
        end -= SECOND
    return end
