"""What windowing gives to the later stages. Positions are samples from the stream's start."""

from dataclasses import dataclass, field

from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE

# A model may give no label for this long while a word is being said.
_SLOW_WORD_SECONDS = 0.8


@dataclass(frozen=True)
class Window:
    """A stretch of audio for the encoder. It is never empty.

    The search may take its frames up to `trusted_end`, and the rest is look-ahead. If it
    `closes`, it is trusted to its end, and the next window does not overlap it. It `ends_turn`
    if the client ended the turn or the stream there. `silent_until` is as in `Cut`, at the time
    when the window was cut. A live window `ends_loud` if its last moments are not quiet.
    """

    start: int
    end: int
    trusted_end: int
    closes: bool
    ends_turn: bool
    silent_until: int
    samples: Floats = field(repr=False, compare=False)
    ends_loud: bool = False

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def pause_seconds(self, turn_silence: float) -> float:
        """For how long before its end the model must have heard no word, for a turn to end."""
        return max(turn_silence, _SLOW_WORD_SECONDS) if self.ends_loud else turn_silence


@dataclass(frozen=True)
class Cut:
    """The zero or more windows that one chunk completed.

    `index` counts the stream's chunks, and `received` its samples. Before `silent_until`, all
    audio that is in no window is silence.
    """

    index: int
    received: int
    windows: tuple[Window, ...]
    silent_until: int
    ends_turn: bool
    last: bool
