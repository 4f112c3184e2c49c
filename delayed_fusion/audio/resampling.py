"""Brings audio to the rate that the models take."""

from typing import cast

import av
import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE


class FrameResampler:
    """Turns frames of any rate, layout and sample format into [samples, channels] at 16 kHz.

    With a `block_size` it waits for that many samples, which is faster.
    """

    def __init__(self, block_size: int | None = None) -> None:
        self._block_size = block_size
        self._format: object = None
        self._resampler: av.AudioResampler | None = None

    def push(self, frame: av.AudioFrame) -> list[Floats]:
        frame.pts = None
        flushed = []
        if (format_ := (frame.sample_rate, frame.layout.name, frame.format.name)) != self._format:
            flushed, self._format = self.flush(), format_
            self._resampler = av.AudioResampler("flt", None, SAMPLE_RATE, self._block_size)
        return flushed + self._resample(frame)

    def flush(self) -> list[Floats]:
        """What it still holds. The next frame starts anew."""
        rest = self._resample(None)
        self._format = self._resampler = None
        return rest

    def _resample(self, frame: av.AudioFrame | None) -> list[Floats]:
        frames = self._resampler.resample(frame) if self._resampler else []
        return [cast("Floats", f.to_ndarray()).reshape(f.samples, -1) for f in frames]


class Resampler:
    """The same for a stream of mono samples."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._frames = FrameResampler()

    def push(self, samples: Floats, last: bool) -> Floats:
        if self._sample_rate == SAMPLE_RATE:
            return samples
        pieces = [np.empty((0, 1), np.float32)]
        if len(samples):
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "flt", "mono")
            frame.sample_rate = self._sample_rate
            pieces += self._frames.push(frame)
        return np.concatenate(pieces + self._frames.flush() if last else pieces)[:, 0]
