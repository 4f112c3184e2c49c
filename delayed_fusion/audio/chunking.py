"""Cuts audio into the chunks that are best to send."""

import io
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import BinaryIO, cast

import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.pauses import BLOCKS_A_SECOND, PauseDetector
from delayed_fusion.audio.reading import decode
from delayed_fusion.errors import AudioError, RequestError
from delayed_fusion.options import SAMPLE_RATE, Options

Audio = str | os.PathLike[str] | BinaryIO | Floats | Iterable[Floats]
"""A file name, an open binary file or pipe, mono samples, or pieces of them as they come."""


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

    def push(self, piece: object) -> list[Floats]:
        """The chunks that `piece` completes."""
        self._held.append(samples := as_samples(piece))
        self._received += len(samples)
        if self._detector:
            self._pauses += (pause + self._delay for pause in self._detector.push(samples))
        if not (ends := [end - self._start for end in sorted(set(self._ends()))]):
            return []
        *complete, rest = np.split(self.flush(), ends)
        self._held, self._start = [rest], self._start + ends[-1]
        return complete

    def flush(self) -> Floats:
        """The last chunk, which may be empty."""
        return np.concatenate([np.empty(0, np.float32), *self._held])

    def _ends(self) -> Iterator[int]:
        while (end := math.ceil(round((self._steps + 1) * self._step, 3))) <= self._received:
            self._steps += 1
            yield end
        while self._pauses and self._pauses[0] <= self._received:
            yield self._pauses.popleft()


def chunks(audio: Audio, options: Options) -> Iterator[tuple[Floats, bool]]:
    """Any kind of audio, in the chunks that suit `options`. Each says if it is the last."""
    chunker = Chunker(options)
    for piece in _pieces(audio, options):
        for chunk in chunker.push(piece):
            yield chunk, False
    yield chunker.flush(), True


def as_samples(piece: object) -> Floats:
    """A user's array as float32, with integers scaled to the range from -1 to 1."""
    if not isinstance(piece, np.ndarray) or piece.ndim != 1 or piece.dtype.kind not in "fi":
        found = (
            f"{piece.dtype} {list(piece.shape)}"
            if isinstance(piece, np.ndarray)
            else type(piece).__name__
        )
        raise AudioError(
            f"expected mono samples as a float or signed integer array of shape [n], got {found}"
        )
    full_scale = np.iinfo(piece.dtype).max + 1 if piece.dtype.kind == "i" else 1
    return piece.astype(np.float32) / np.float32(full_scale)


def _pieces(audio: Audio, options: Options) -> Iterable[object]:
    if isinstance(audio, str | os.PathLike | io.IOBase):
        if options.sample_rate != SAMPLE_RATE:
            raise RequestError("option 'sample_rate' is for raw samples: a file states its own")
        return decode(cast("str | BinaryIO", audio))
    return [audio] if isinstance(audio, np.ndarray) else cast("Iterable[object]", audio)
