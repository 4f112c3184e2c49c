"""The frontend of joint decoding: it cuts a stream into segments, to be decoded whole."""

from itertools import pairwise

from delayed_fusion.acoustic.activity import find_pause, is_steady, quietest
from delayed_fusion.acoustic.frontend import NOTHING, Frontend, Window
from delayed_fusion.acoustic.spec import MAX_WINDOW_SECONDS
from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE

# Audio that is longer than the second of these times is cut at its quietest point after the first.
SEGMENT_SECONDS = 12, 28
# A live segment ends at a pause once it is `latency` long, and at the latest at this multiple.
LIVE_PATIENCE = 4
MAX_SEGMENTS = MAX_WINDOW_SECONDS // SEGMENT_SECONDS[0] + 1
_SECOND = SAMPLE_RATE


class Segmenter(Frontend):
    """A live window goes on past its last segment, so that the CTC model can give partial text."""

    def _cut(self, window: Window) -> tuple[Window, Floats]:
        audio, start, live = self._audio, self._start, self._options.stream
        shortest, longest = (seconds * _SECOND for seconds in SEGMENT_SECONDS)
        end, cuts = self._speech_end(audio), [0]
        while end - cuts[-1] > longest:
            first = cuts[-1] + shortest
            cuts.append(first + quietest(audio[first : min(cuts[-1] + longest, end - _SECOND)]))
        if closes := window.last or end < len(audio):
            cuts.append(end)
        elif live and (cut := self._live_cut(audio[cuts[-1] :])):
            cuts.append(cuts[-1] + cut)
        if not closes:
            cuts[-1] -= cuts[-1] % self._frame_samples
            if not live:
                end = cuts[-1]
        if not end:
            return window, NOTHING
        self._drop(cuts[-1])
        place = {
            "start": start,
            "end": start + end,
            "trusted_end": start + cuts[-1],
            "closes": closes or not live,
            "segments": tuple(
                (a, b) for a, b in pairwise(cuts) if b - a < _SECOND or not is_steady(audio[a:b])
            ),
        }
        return window.model_copy(update=place), audio[:end]

    def _live_cut(self, audio: Floats) -> int | None:
        first = round(self._options.latency * _SECOND)
        if len(audio) >= min(LIVE_PATIENCE * first, (SEGMENT_SECONDS[1] - 4) * _SECOND):
            return first + quietest(audio[first:])
        return find_pause(audio, after=first)
