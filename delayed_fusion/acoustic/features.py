"""What the host makes of samples for a graph, in NumPy. One class for each kind."""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel
from scipy import fft, sparse

from delayed_fusion.arrays import Floats


class _Mel(BaseModel):
    """`filters` holds each triangular filter as its first FFT bin and its weights."""

    fft_samples: int
    hop_samples: int
    filters: list[tuple[int, list[float]]]

    @property
    def width(self) -> int:
        return len(self.filters)

    @property
    def row_samples(self) -> int:
        return self.hop_samples

    def _energy(self, padded: Floats, hops: int, window: Floats) -> Floats:
        """[samples] -> [bands, at most `hops`]"""
        frames = sliding_window_view(padded, self.fft_samples)[:: self.hop_samples]
        return self._bands(frames[:hops] * window)

    def _bands(self, frames: Floats) -> Floats:
        spectrum = fft.rfft(frames, self.fft_samples)
        energy: Floats = self._filter_bank @ (spectrum.real**2 + spectrum.imag**2).T
        return energy

    @cached_property
    def _filter_bank(self) -> sparse.csr_array:
        # Sparse, because a dense product wakes BLAS threads that then spin beside the encoder.
        bank = np.zeros((len(self.filters), self.fft_samples // 2 + 1), np.float32)
        for row, (first, weights) in zip(bank, self.filters, strict=True):
            row[first : first + len(weights)] = weights
        return sparse.csr_array(bank)


class LogMel(_Mel):
    """NeMo's log-mel features, for the graphs of exports before format 5, which lack their own."""

    kind: Literal["log_mel"] = "log_mel"
    window_samples: int
    preemphasis: float

    def __call__(self, samples: Floats) -> Floats:
        """[samples] -> [hops, bands]"""
        emphasized = np.append(samples[:1], samples[1:] - self.preemphasis * samples[:-1])
        padded = np.pad(emphasized, self.fft_samples // 2)
        energy = self._energy(padded, len(samples) // self.hop_samples, self._window)
        bands = np.log(energy + np.float32(2**-24))
        spread = bands.std(axis=1, ddof=1, keepdims=True) + np.float32(1e-5)
        return np.ascontiguousarray(((bands - bands.mean(axis=1, keepdims=True)) / spread).T)

    @cached_property
    def _window(self) -> Floats:
        margin = (self.fft_samples - self.window_samples) // 2
        return np.pad(np.hanning(self.window_samples), margin).astype(np.float32)


class KaldiMel(_Mel):
    """Kaldi's filter banks, each band normalised over the window, as wav2vec2-BERT takes them."""

    kind: Literal["kaldi_mel"] = "kaldi_mel"
    stacked: int  # Hops that lie side by side in a row.
    window_samples: int = 400
    preemphasis: float = 0.97

    @property
    def width(self) -> int:
        return self.stacked * len(self.filters)

    @property
    def row_samples(self) -> int:
        return self.stacked * self.hop_samples

    def __call__(self, samples: Floats) -> Floats:
        """[samples] -> [rows, width]"""
        frames = sliding_window_view(samples * 32768.0, self.window_samples)[:: self.hop_samples]
        frames = frames - frames.mean(axis=1, keepdims=True)
        frames -= self.preemphasis * np.hstack([frames[:, :1], frames[:, :-1]])
        povey = np.hanning(self.window_samples).astype(np.float32) ** 0.85
        bands = np.log(np.maximum(self._bands(frames * povey).T, np.finfo(np.float32).eps))
        bands = (bands - bands.mean(axis=0)) / np.sqrt(bands.var(axis=0, ddof=1) + 1e-7)
        rows = bands[: len(bands) - len(bands) % self.stacked].reshape(-1, self.width)
        return np.asarray(rows, np.float32)


class WhisperMel(_Mel):
    """Whisper's log-mel features, which span 80 dB below the loudest."""

    def __call__(self, samples: Floats, rows: int) -> Floats:
        """[samples] -> [rows, bands], as if silence filled the rest."""
        padded = np.pad(
            np.pad(samples, (0, self.fft_samples)), (self.fft_samples // 2, 0), "reflect"
        )
        window = np.hanning(self.fft_samples + 1)[:-1].astype(np.float32)
        energy = self._energy(padded, rows, window).T
        bands = np.log10(np.maximum(np.pad(energy, ((0, rows - len(energy)), (0, 0))), 1e-10))
        return np.ascontiguousarray((np.maximum(bands, bands.max() - 8) + 4) / 4, np.float32)


class Waveform(BaseModel):
    """The samples themselves, for a graph that makes its own features."""

    kind: Literal["waveform"] = "waveform"
    normalize: bool
    row_samples: ClassVar[int] = 1

    @property
    def width(self) -> int:
        return 1

    def __call__(self, samples: Floats) -> Floats:
        """[samples] -> [samples, 1]"""
        if self.normalize:
            # Sums in float32 would round differently in each release of NumPy.
            mean, variance = samples.mean(dtype=np.float64), samples.var(dtype=np.float64)
            samples = (samples - np.float32(mean)) / np.float32(np.sqrt(variance + 1e-7))
        return samples[:, None]


Features = KaldiMel | LogMel | Waveform
