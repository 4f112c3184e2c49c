"""What it takes to carry a stream over to another sequence, perhaps on another replica.

A replica keeps nothing for another. So the client sends the audio again from a little before its
last final word, and drops the words that it already has.
"""

from collections import deque
from dataclasses import replace
from math import inf

import numpy as np

from delayed_fusion import script
from delayed_fusion.arrays import Floats
from delayed_fusion.options import MAX_WINDOW_SECONDS
from delayed_fusion.results import Stats, Update, Word

# Heard again before the last final word ends, so that the next one has its left context.
_OVERLAP_SECONDS = 3
_REPLAY_CHUNK_SECONDS = 30
# A replay starts on the encoder's grid of frames, so that its words fall where they did.
_GRID_SECONDS = 0.08
_DRIFT_SECONDS = 0.3


class Tape:
    """The audio that would have to be sent again."""

    def __init__(self, sample_rate: int) -> None:
        self._rate = sample_rate
        self._chunks: deque[Floats] = deque()  # From sample `_first` to sample `_sent`.
        self._first = self._sent = 0
        self._needed_from = 0.0

    @property
    def start_seconds(self) -> float:
        return self._start / self._rate

    def record(self, chunk: Floats) -> None:
        self._chunks.append(chunk)
        self._sent += len(chunk)

    def trim(self, update: Update) -> None:
        """Forget the audio that an update has settled."""
        if update.words:
            self._needed_from = max(self._needed_from, update.words[-1].end - _OVERLAP_SECONDS)
        if not update.partial:
            self._needed_from = max(self._needed_from, self._sent / self._rate - MAX_WINDOW_SECONDS)
        while len(self._chunks) > 1 and self._first + len(self._chunks[0]) <= self._start:
            self._first += len(self._chunks.popleft())

    def replay(self) -> list[Floats]:
        """At least one chunk."""
        audio = np.concatenate(self._chunks)[self._start - self._first :]
        size = _REPLAY_CHUNK_SECONDS * self._rate
        return np.split(audio, range(size, len(audio), size))

    @property
    def _start(self) -> int:
        return round(self._needed_from // _GRID_SECONDS * _GRID_SECONDS * self._rate)


class Splice:
    """Makes the updates of several sequences read as those of one."""

    def __init__(self) -> None:
        self._recent: deque[Word] = deque(maxlen=2)
        self._stats = self._earlier = Stats()
        self._overlaps = self._in_turn = False

    @property
    def start_seconds(self) -> float:
        """Where in the stream the present sequence began."""
        return self._earlier.audio_seconds

    def restart(self, seconds: float) -> None:
        """The next update is from a sequence that began this far into the stream."""
        self._earlier = replace(self._stats, audio_seconds=seconds)
        self._overlaps = bool(self._recent) and seconds < self._recent[-1].end

    def __call__(self, update: Update) -> Update:
        words = [word.shifted(self.start_seconds) for word in update.words]
        repeated = 0
        while self._overlaps and repeated < len(words) and self._is_repeat(words[repeated]):
            repeated += 1
        dropped, words = [word.word for word in words[:repeated]], words[repeated:]
        text = script.continuation((word.word for word in words), bool(self._recent))
        self._recent += words
        self._stats = self._earlier + update.stats
        alternatives = tuple(
            replace(a, text=script.without_first(a.text, dropped)) for a in update.alternatives
        )
        partial = "" if self._overlaps and not words else update.partial
        # A turn that was heard again may have ended before.
        end_of_turn = update.end_of_turn and bool(words or self._in_turn)
        self._in_turn = bool(words or self._in_turn) and not end_of_turn
        return Update(text, partial, tuple(words), alternatives, self._stats, end_of_turn)

    def _is_repeat(self, word: Word) -> bool:
        """The overlap ends with the last final word, if that is heard again, and else by time."""
        last = self._recent[-1]
        before = self._recent[0].start if len(self._recent) > 1 else -inf
        near = abs(word.start - last.start) <= min(_DRIFT_SECONDS, abs(word.start - before))
        if near and _letters(word) == _letters(last):
            self._overlaps = False
            return True
        self._overlaps = (word.start + word.end) / 2 < last.end
        return self._overlaps


def _letters(word: Word) -> str:
    return "".join(filter(str.isalnum, word.word.casefold()))
