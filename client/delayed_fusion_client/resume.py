"""Carries a stream over a lost connection, to whichever replica answers next.

A replica keeps nothing for another. So the client sends the audio again from a little before its
last final word, and drops the words that it already has.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.errors import BusyError, UnavailableError
from delayed_fusion.options import MAX_UNSEARCHED_SECONDS
from delayed_fusion.results import Stats, Transcript, Update, Word
from delayed_fusion_client.sequence import Sequence

# Heard again before the last final word ends, so that the next one has its left context.
_OVERLAP_SECONDS = 3
_REPLAY_CHUNK_SECONDS = 30
# A replay starts on the encoder's grid of frames, so that its words fall where they did.
_GRID_SECONDS = 0.08
_DRIFT_SECONDS = 0.3
_RETRY_SECONDS = 0.1
# For a stream that has had no answer yet. A draining replica says no, but its neighbour may not.
_FIRST_TRIES = {UnavailableError: 3, BusyError: 12}


class ResumingSequence:
    def __init__(
        self, first: Sequence, start: Callable[[], Sequence], rate: int, patience_seconds: float
    ) -> None:
        self._start = start
        self._sequence = first
        self._rate = rate
        self._patience = patience_seconds
        self._tape: deque[Floats] = deque()  # Chunks, up to sample `_sent`.
        self._tape_start = self._sent = 0
        self._keep_from = 0.0
        self._answered = False
        self._splice = Splice()

    async def send(self, chunk: Floats, last: bool) -> Update:
        self._tape.append(chunk)
        self._sent += len(chunk)
        try:
            update = await self._sequence.send(chunk, last)
        except (BusyError, UnavailableError) as error:
            update = await self._resume(error, last)
        self._answered = True
        update = self._splice(update)

        if update.words:
            self._keep_from = max(self._keep_from, update.words[-1].end - _OVERLAP_SECONDS)
        if not update.partial:
            self._keep_from = max(self._keep_from, self._sent / self._rate - MAX_UNSEARCHED_SECONDS)
        while len(self._tape) > 1 and self._tape_start + len(self._tape[0]) <= self._replay_start:
            self._tape_start += len(self._tape.popleft())
        return update

    async def close(self) -> None:
        await self._sequence.close()

    @property
    def _replay_start(self) -> int:
        return round(self._keep_from // _GRID_SECONDS * _GRID_SECONDS * self._rate)

    async def _resume(self, error: BusyError | UnavailableError, last: bool) -> Update:
        audio = np.concatenate(self._tape)[self._replay_start - self._tape_start :]
        size = _REPLAY_CHUNK_SECONDS * self._rate
        pieces = np.split(audio, range(size, len(audio), size))
        deadline, tries = time.monotonic() + self._patience, 1
        while time.monotonic() < deadline and (self._answered or tries < _FIRST_TRIES[type(error)]):
            await self._sequence.close()
            await asyncio.sleep(_RETRY_SECONDS)
            self._sequence, tries = self._start(), tries + 1
            try:
                updates = [await self._sequence.send(p, last and p is pieces[-1]) for p in pieces]
            except (BusyError, UnavailableError) as again:
                error = again
                continue
            self._splice.restart(self._replay_start / self._rate)
            whole = Transcript.join(updates)
            return replace(updates[-1], words=whole.words, alternatives=whole.alternatives)
        raise error


class Splice:
    """Makes the updates of several sequences read as those of one."""

    def __init__(self) -> None:
        self._recent: deque[Word] = deque(maxlen=2)
        self._stats = self._earlier = Stats()
        self._overlaps = False

    def restart(self, seconds: float) -> None:
        """The next update is from a sequence that began this far into the stream."""
        self._earlier = replace(self._stats, audio_seconds=seconds)
        self._overlaps = bool(self._recent) and seconds < self._recent[-1].end

    def __call__(self, update: Update) -> Update:
        shift = self._earlier.audio_seconds
        words = [
            replace(word, start=round(word.start + shift, 3), end=round(word.end + shift, 3))
            for word in update.words
        ]
        repeated = 0
        while self._overlaps and repeated < len(words) and self._is_repeat(words[repeated]):
            repeated += 1
        words = words[repeated:]
        text = " " * bool(words and self._recent) + " ".join(word.word for word in words)
        self._recent += words
        self._stats = self._earlier + update.stats
        rivals = (replace(a, text=" ".join(a.text.split()[repeated:])) for a in update.alternatives)
        partial = "" if self._overlaps and not words else update.partial
        return Update(text, partial, tuple(words), tuple(rivals), self._stats)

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
