"""Cuts audio into the chunks that are best to send."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.pauses import BLOCKS_A_SECOND, PauseDetector
from delayed_fusion.options import SAMPLE_RATE, Options


class Chunker:
    """Ends a chunk wherever the answer may hold news: after each step, and live also at a pause."""

    def __init__(self, options: Options) -> None:
        rate = options.sample_rate
        self._step = options.step_seconds * rate
        self._steps = 0
        self._detector = PauseDetector(rate, options.turn_silence) if options.stream else None
        # Resampled, the audio may reach the same pause a little later.
        self._delay = 0 if rate == SAMPLE_RATE else 2 * rate // BLOCKS_A_SECOND
        self._pauses: deque[int] = deque()
        self._held: list[Floats] = []  # The samples from `_start` to `_received`.
        self._start = self._received = 0
        self._unheard: list[Floats] = []  # The last samples, which the detector has not had.
        self._next_look = 0  # No chunk can end before this position.

    @property
    def is_paused(self) -> bool:
        self._listen()
        return bool(self._detector and self._detector.is_paused)

    @property
    def sound_began(self) -> int:
        """The position at which the last pause ended."""
        self._listen()
        return self._detector.sound_began if self._detector else 0

    def push(self, samples: Floats) -> list[Floats]:
        """The chunks that `samples` complete. Small pieces are looked at several at a time."""
        self._held.append(samples)
        self._unheard += [samples] if self._detector else []
        self._received += len(samples)
        if self._received < self._next_look:
            return []
        self._listen()
        ends = [end - self._start for end in sorted(set(self._ends()))]
        possible = [self._detector.earliest_pause] if self._detector else []
        self._next_look = min([self._step_end, *self._pauses, *possible])
        if not ends:
            return []
        *complete, rest = np.split(self.flush(), ends)
        self._held, self._start = [rest], self._received - len(rest)
        return complete

    def flush(self) -> Floats:
        """All that is held, as a chunk that may be empty. More audio may follow it."""
        held, self._held, self._start = self._held, [], self._received
        return np.concatenate([np.empty(0, np.float32), *held])

    @property
    def _step_end(self) -> int:
        return math.ceil(round((self._steps + 1) * self._step, 3))

    def _listen(self) -> None:
        if self._detector and self._unheard:
            pauses = self._detector.push(np.concatenate(self._unheard))
            self._pauses += (pause + self._delay for pause in pauses)
            self._unheard = []

    def _ends(self) -> Iterator[int]:
        while (end := self._step_end) <= self._received:
            self._steps += 1
            yield end
        while self._pauses and self._pauses[0] <= self._received:
            yield self._pauses.popleft()


def chunks(samples: Floats, options: Options) -> list[tuple[Floats, bool]]:
    """Mono samples, in the chunks that suit `options`. Each says if it is the last."""
    chunker = Chunker(options)
    return [*((chunk, False) for chunk in chunker.push(samples)), (chunker.flush(), True)]
