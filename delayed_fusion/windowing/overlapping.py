"""Windows for a frame-synchronous search: they end at pauses where they can, and else overlap."""

from collections.abc import Iterator

from delayed_fusion.acoustic.context import Context
from delayed_fusion.arrays import Floats
from delayed_fusion.options import Options
from delayed_fusion.windowing.activity import find_pause
from delayed_fusion.windowing.window import Window
from delayed_fusion.windowing.windower import SECOND, Tick, Windower, speech_end

# A file's window is cut once it is this long, at a pause within the last part of it.
FILE_WINDOW_SECONDS, FILE_PAUSE_SECONDS = 25, 15
# A live step is left out if a pause will soon give a window anyway, or if a window has shown it.
# A quiet as short as a gap between words shows nothing.
_NEAR_SECONDS, _GAP_SECONDS, _LONG_PAUSE_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 0.25, 1.5, 3.5


class OverlappingWindower(Windower):
    """Live, every tick gives a window. Of a file, a window is cut when it is long enough."""

    def __init__(self, options: Options, frame_samples: int, context: Context) -> None:
        super().__init__(options, frame_samples)
        self._lookahead = round(context.lookahead_seconds(options) * SECOND)
        self._left = [round(seconds * SECOND) for seconds in context.left_seconds(options)]
        self._cut_at = 0  # Where the last window that did not close ended.

    def _cut(self, position: int, tick: Tick) -> Iterator[Window]:
        audio, ends_turn = self._audio(position), tick is Tick.TURN_END
        if (end := self._closing_point(audio, ends_turn)) is not None:
            yield self._window(end, end, closes=True, ends_turn=ends_turn)
            self._drop(end)
            self._overlaps = False
        elif tick is Tick.STEP and self._can_wait(position):
            return
        elif self._options.stream or len(audio) >= FILE_WINDOW_SECONDS * SECOND:
            trusted = max(0, len(audio) - self._lookahead)
            yield self._window(len(audio), trusted, closes=False, ends_turn=False)
            self._drop(self._context_start(audio, trusted))
            self._overlaps, self._cut_at = True, position

    def _can_wait(self, position: int) -> bool:
        """Whether a live step needs no window, because nobody seems to speak.

        Its audio is kept for the next window, so soft speech is only heard later.
        """
        unheard = (position - self._cut_at) / SECOND
        if not (self._pauses and self._overlaps) or unheard > _LONGEST_WAIT_SECONDS:
            return False
        quiet, turn_silence = self._pauses.quiet_seconds(position), self._options.turn_silence
        pause_is_near = (
            turn_silence - _NEAR_SECONDS <= quiet <= turn_silence and quiet > _GAP_SECONDS
        )
        pause_was_heard = quiet - unheard >= min(turn_silence, _LONG_PAUSE_SECONDS) + _GAP_SECONDS
        return (pause_is_near and unheard < 1.5 * self._options.step_seconds) or pause_was_heard

    def _closing_point(self, audio: Floats, ends_turn: bool) -> int | None:
        """Where in `audio` a window can end with no word cut, if it is time for that."""
        end = speech_end(audio)
        if ends_turn or end < len(audio):
            return end
        if self._options.stream or len(audio) < FILE_WINDOW_SECONDS * SECOND:
            return None
        first = len(audio) - FILE_PAUSE_SECONDS * SECOND
        pause = find_pause(audio[first:-SECOND])
        return None if pause is None else first + pause

    def _context_start(self, audio: Floats, first_new: int) -> int:
        """Where the next window starts: at a pause if possible, so that it holds a whole phrase."""
        latest, earliest = (first_new - samples for samples in self._left)
        if earliest <= 0:
            return 0
        pause = find_pause(audio[earliest:latest])
        return latest if pause is None else earliest + pause
