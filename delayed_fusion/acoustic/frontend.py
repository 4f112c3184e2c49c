"""The first stage: takes a stream's chunks, and decides what the encoder sees after each."""

import numpy as np
from pydantic import BaseModel

from delayed_fusion.acoustic.activity import find_pause, is_steady
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import Resampler
from delayed_fusion.errors import RequestError
from delayed_fusion.options import MAX_CHUNK_SECONDS, SAMPLE_RATE, Options

_SECOND = SAMPLE_RATE
NOTHING = np.empty(0, np.float32)
# Large enough for samples on a 32-bit integer scale, and small enough to square.
_MAX_AMPLITUDE = 2.0**32

# A file's window is cut once it is this long, at a pause within the last part of it.
FILE_WINDOW_SECONDS, FILE_PAUSE_SECONDS = 25, 15
# A window that continues another starts between these times before its first new frame.
LEFT_CONTEXT_SECONDS = 4, 7


class Window(BaseModel, frozen=True):
    """Where an encoder input lies in its stream, in samples. Most chunks make an empty one.

    The search may take frames up to `trusted_end`. If `closes`, the window ends at a pause or
    at the stream's end, and the next one will not overlap it. For joint decoding, `segments`
    are the stretches to decode, counted from `start`.
    """

    index: int
    received: int
    start: int = 0
    end: int = 0
    trusted_end: int = 0
    closes: bool = False
    last: bool = False
    segments: tuple[tuple[int, int], ...] = ()


class Frontend:
    def __init__(self, options: Options, frame_samples: int) -> None:
        self._options = options
        self._frame_samples = frame_samples
        self._resampler = Resampler()
        self._chunks = 0
        self._sent = 0  # Samples from the client, at its own rate.
        self._pieces: list[Floats] = []  # The audio from `_start` to `received`.
        self._start = self.received = 0
        self._last_look = 0
        self._overlaps = False  # The next window must join the previous one.

    def push(self, chunk: Floats, last: bool, offset: int | None = None) -> tuple[Window, Floats]:
        """The next window and its samples. `offset` is the client's count of earlier samples."""
        self._take(chunk, last, offset)
        window = Window(index=self._chunks, received=self.received, last=last)
        self._chunks += 1
        step = round(self._options.step_seconds * _SECOND) if self._options.stream else _SECOND
        if not last and self.received - self._last_look < step:
            return window, NOTHING
        self._last_look = self.received

        if not self._overlaps and not self._skip_to_speech(last):
            return window, NOTHING
        return self._cut(window)

    def _cut(self, window: Window) -> tuple[Window, Floats]:
        audio, start = self._audio, self._start
        end = self._closing_point(audio, window.last)
        if end is not None:
            place = {"end": start + end, "trusted_end": start + end, "closes": True}
            self._drop(end)
            self._overlaps = False
        elif self._options.stream or len(audio) >= FILE_WINDOW_SECONDS * _SECOND:
            end = len(audio)
            trusted = max(0, end - round(self._options.lookahead_seconds * _SECOND))
            place = {"end": start + end, "trusted_end": start + trusted}
            self._drop(_context_start(audio, trusted))
            self._overlaps = True
        else:
            return window, NOTHING
        return window.model_copy(update={"start": start, **place}), audio[:end]

    def _take(self, chunk: Floats, last: bool, offset: int | None) -> None:
        rate = self._options.sample_rate
        if offset is not None and offset != self._sent:
            raise RequestError(
                f"a chunk was lost, repeated or reordered: its offset is {offset}, not {self._sent}"
            )
        if len(chunk) > MAX_CHUNK_SECONDS * rate:
            raise RequestError(
                f"a chunk of {len(chunk) / rate:.0f} s is past the limit of {MAX_CHUNK_SECONDS} s:"
                " send the audio in several requests"
            )
        if not np.abs(chunk).max(initial=0) <= _MAX_AMPLITUDE:
            raise RequestError("the audio holds samples that are NaN, infinite or absurdly large")
        self._sent += len(chunk)
        pieces = [self._resampler.push_samples(chunk, rate)]
        if last:
            pieces.append(self._resampler.flush())
        self._pieces += filter(len, pieces)
        self.received += sum(map(len, pieces))

    @property
    def _audio(self) -> Floats:
        if len(self._pieces) != 1:
            self._pieces = [np.concatenate([NOTHING, *self._pieces])]
        return self._pieces[0]

    def _drop(self, samples: int) -> None:
        """Whole frames only, so that overlapping windows share one grid of frames."""
        samples -= samples % self._frame_samples
        self._pieces = [self._audio[samples:]]
        self._start += samples

    def _skip_to_speech(self, last: bool) -> bool:
        """Drop leading silence but for its last second, and say if anything else is left."""
        while len(self._audio) >= 2 * _SECOND and is_steady(self._audio[: 2 * _SECOND]):
            self._drop(_SECOND)
        if len(self._audio) >= _SECOND:
            return not is_steady(self._audio[: 2 * _SECOND])
        # A clip too short to judge may be one clipped word.
        return last and len(self._audio) >= _SECOND // 10 and bool(self._audio.any())

    @staticmethod
    def _speech_end(audio: Floats) -> int:
        """Leaves out trailing silence, but for its first second or two."""
        end = len(audio)
        while end >= 3 * _SECOND and is_steady(audio[end - 2 * _SECOND : end]):
            end -= _SECOND
        return end

    def _closing_point(self, audio: Floats, last: bool) -> int | None:
        """Where in `audio` a window can end with no word cut, if it is time for that."""
        end = self._speech_end(audio)
        if last or end < len(audio):
            return end
        if self._options.stream or len(audio) < FILE_WINDOW_SECONDS * _SECOND:
            return None
        first = len(audio) - FILE_PAUSE_SECONDS * _SECOND
        pause = find_pause(audio[first:-_SECOND])
        return None if pause is None else first + pause


def _context_start(audio: Floats, first_new: int) -> int:
    """A pause if there is one, so that the encoder hears a whole phrase."""
    latest, earliest = (first_new - seconds * _SECOND for seconds in LEFT_CONTEXT_SECONDS)
    if earliest <= 0:
        return 0
    pause = find_pause(audio[earliest:latest])
    return latest if pause is None else earliest + pause
