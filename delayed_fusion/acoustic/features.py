"""Encoder inputs, in NumPy, so that serving needs no torch. One class for each kind."""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel
from scipy import fft, sparse

from delayed_fusion.arrays import Floats


class LogMel(BaseModel):
    """NeMo's log-mel features, each band normalised over the window.

    `filters` holds each triangular filter as its first FFT bin and its weights.
    """

    kind: Literal["log_mel"] = "log_mel"
    fft_samples: int
    window_samples: int
    hop_samples: int
    preemphasis: float
    filters: list[tuple[int, list[float]]]

    @property
    def width(self) -> int:
        return len(self.filters)

    def __call__(self, samples: Floats) -> Floats:
        """[samples] -> [hops, bands]"""
        emphasized = np.append(samples[:1], samples[1:] - self.preemphasis * samples[:-1])
        padded = np.pad(emphasized, self.fft_samples // 2)
        frames = sliding_window_view(padded, self.fft_samples)[:: self.hop_samples]
        spectrum = fft.rfft(frames[: len(samples) // self.hop_samples] * self._window)
        power = spectrum.real**2 + spectrum.imag**2
        bands = np.log(self._filter_bank @ power.T + np.float32(2**-24))
        spread = bands.std(axis=1, ddof=1, keepdims=True) + np.float32(1e-5)
        return np.ascontiguousarray(((bands - bands.mean(axis=1, keepdims=True)) / spread).T)

    @cached_property
    def _window(self) -> Floats:
        margin = (self.fft_samples - self.window_samples) // 2
        return np.pad(np.hanning(self.window_samples), margin).astype(np.float32)

    @cached_property
    def _filter_bank(self) -> sparse.csr_array:
        # Sparse, because a dense product wakes BLAS threads that then spin beside the encoder.
        bank = np.zeros((self.width, self.fft_samples // 2 + 1), np.float32)
        for row, (first, weights) in zip(bank, self.filters, strict=True):
            row[first : first + len(weights)] = weights
        return sparse.csr_array(bank)


class Waveform(BaseModel):
    """The samples themselves, as wav2vec2 and its relatives take them."""

    kind: Literal["waveform"] = "waveform"
    normalize: bool
    hop_samples: ClassVar[int] = 1

    @property
    def width(self) -> int:
        return 1

    def __call__(self, samples: Floats) -> Floats:
        """[samples] -> [samples, 1]"""
        if self.normalize:
            samples = (samples - samples.mean()) / np.float32(np.sqrt(samples.var() + 1e-7))
        return samples[:, None]
