"""Brings audio to the one channel and the one rate that the models take."""

from typing import cast

import av
import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE


class Resampler:
    """Turns frames of any rate, layout and sample format into mono at 16 kHz."""

    def __init__(self) -> None:
        self._format: object = None
        self._resampler: av.AudioResampler | None = None
        self._products = np.zeros((1, 1))  # Of each pair of channels, over the last seconds.

    def push(self, frame: av.AudioFrame) -> Floats:
        frame.pts = None
        flushed = []
        if (format_ := (frame.sample_rate, frame.layout.name, frame.format.name)) != self._format:
            flushed = [self.flush()]
            self._format, self._resampler = format_, av.AudioResampler("flt", rate=SAMPLE_RATE)
            self._products = np.zeros((frame.layout.nb_channels,) * 2)
        return np.concatenate([*flushed, self._resample(frame)])

    def push_samples(self, samples: Floats, sample_rate: int) -> Floats:
        if sample_rate == SAMPLE_RATE or not len(samples):
            return samples
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "flt", "mono")
        frame.sample_rate = sample_rate
        return self.push(frame)

    def flush(self) -> Floats:
        return self._resample(None)

    def _resample(self, frame: av.AudioFrame | None) -> Floats:
        frames = self._resampler.resample(frame) if self._resampler else []
        mixed = (self._mix(cast("Floats", f.to_ndarray()).reshape(f.samples, -1)) for f in frames)
        return np.concatenate([np.empty(0, np.float32), *mixed])

    def _mix(self, channels: Floats) -> Floats:
        """The mean of [samples, channels], with any that is wired backwards turned over.

        FFmpeg's own downmix would cancel that one, and drop what it takes for a subwoofer's.
        """
        if channels.shape[1] == 1:
            return channels[:, 0]
        self._products = 0.99 * self._products + channels.T @ channels
        energy = self._products.diagonal()
        opposed = self._products[energy.argmax()] < -0.5 * np.sqrt(energy * energy.max())
        mono: Floats = channels @ (np.where(opposed, -1, 1) / len(energy)).astype(np.float32)
        return mono
