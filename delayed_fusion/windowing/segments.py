"""Windows for a label-synchronous search, which decodes each segment of a stream whole."""

from collections.abc import Iterator

from delayed_fusion.arrays import Floats
from delayed_fusion.windowing.activity import find_pause, is_steady, quietest
from delayed_fusion.windowing.window import Window
from delayed_fusion.windowing.windower import SECOND, Tick, Windower, speech_end

# Audio that is longer than the second of these times is cut at its quietest point after the first.
SEGMENT_SECONDS = 12, 28
# A live segment ends at a pause once it is `latency` long, and at the latest at this multiple.
LIVE_PATIENCE = 4


class Segmenter(Windower):
    """A window's segment is its trusted part. Segments never overlap.

    A live window goes on past its segment, which may be empty, so that there is partial text.
    """

    def _cut(self, position: int, tick: Tick) -> Iterator[Window]:
        shortest, longest = (seconds * SECOND for seconds in SEGMENT_SECONDS)
        end, ends_turn = self._start + speech_end(self._audio(position)), tick is Tick.TURN_END
        while len(audio := self._audio(end)) > longest:
            cut = shortest + quietest(audio[shortest : min(longest, len(audio) - SECOND)])
            yield from self._close(cut - cut % self.frame_samples, ends_turn=False)
        if ends_turn or end < position:
            yield from self._close(len(audio), ends_turn)
        elif self._options.stream:
            cut = self._live_cut(audio, tick)
            cut -= cut % self.frame_samples
            trusted = cut if _has_sound(audio[:cut]) else 0
            yield self._window(len(audio), trusted, closes=False, ends_turn=False)
            self._drop(cut)

    def _close(self, end: int, ends_turn: bool) -> Iterator[Window]:
        if _has_sound(self._audio(self._start + end)):
            yield self._window(end, end, closes=True, ends_turn=ends_turn)
        self._drop(end)

    def _live_cut(self, audio: Floats, tick: Tick) -> int:
        """Where the segment ends, or 0 if it goes on."""
        if tick is Tick.PAUSE:
            return max(0, len(audio) - round(self._options.turn_silence / 2 * SECOND))
        first = round(self._options.latency * SECOND)
        if len(audio) >= min(LIVE_PATIENCE * first, (SEGMENT_SECONDS[1] - 4) * SECOND):
            return first + quietest(audio[first:])
        return find_pause(audio, after=first) or 0


def _has_sound(segment: Floats) -> bool:
    return len(segment) > 0 and (len(segment) < SECOND or not is_steady(segment))
