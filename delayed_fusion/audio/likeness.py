"""Measures, a hop at a time, whether one channel repeats the sound of another.

Two channels are compared by the ripple of their spectra, which is a voice's harmonics. That
outlasts panning, delay, filtering and reverberation, and two voices seldom share it for long.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE

HOPS_A_SECOND = 10
HOP = SAMPLE_RATE // HOPS_A_SECOND
FRAMES_A_HOP = 4
MAX_LAG = 24
"""In frames: 0.6 s."""
ECHO_LAG = 4
"""A repeat that is this late is heard as an echo."""
HISTORY = 80
"""The frames whose energy a hop comes with."""

_STEP, _FRAME = HOP // FRAMES_A_HOP, 1024
_TAPER = np.hanning(_FRAME).astype(np.float32)
_FIRST_BIN, _BINS = 8, 210  # From 125 Hz to 3.4 kHz, which a telephone carries.
_NEAR = 8  # The ripple is each bin less the mean of those within 125 Hz of it.
_TREND_RATE = np.float32(0.1)
# A channel is active this far above its own noise, and this near the loudest recent sound.
_ABOVE_NOISE, _BELOW_PEAK, _SILENCE = 10 ** (6 / 10), 10 ** (-18 / 10), 1e-7
_DRIFT = 10 ** (3 / 10 / HOPS_A_SECOND)


class Likeness(NamedTuple):
    """One hop. At [i, j, lag], channel j is compared with what i had `lag` frames earlier.

    `similarity` is a cosine, and `trend` its recent mean. `history` is the energy of the last
    frames, as [frames, channels]. The rest are by channel: `energy` is that of the hop's loudest
    frame, and `noise` is its recent least.
    """

    similarity: Floats
    trend: Floats
    history: Floats
    energy: Floats
    noise: Floats
    active: NDArray[np.bool_]


class LikenessMeter:
    def __init__(self, channels: int) -> None:
        self._samples = np.zeros((channels, _FRAME - _STEP), np.float32)
        self._ripple = np.zeros((MAX_LAG, channels, _BINS), np.float32)
        self._energy = np.zeros((HISTORY - FRAMES_A_HOP, channels), np.float32)
        self._trend = np.zeros((channels, channels, MAX_LAG + 1), np.float32)
        self._noise, self._peak = np.full(channels, np.inf, np.float32), 0.0

    def measure(self, samples: Floats) -> list[Likeness]:
        """`samples` are [samples, channels], and a whole number of hops."""
        ripple, energy = self._analyse(samples)
        frames, channels = len(ripple) - MAX_LAG, ripple.shape[1]
        # [frame, earlier channel, lag, bin] by [frame, 1, bin, later channel]
        earlier = sliding_window_view(ripple, MAX_LAG + 1, axis=0).swapaxes(2, 3)
        products = earlier @ ripple[MAX_LAG:, None].swapaxes(2, 3)
        by_hop = products.reshape(-1, FRAMES_A_HOP, channels, MAX_LAG + 1, channels).mean(axis=1)
        cosines = by_hop.swapaxes(2, 3)[..., ::-1]
        return [
            self._follow(hop, energy[start : start + HISTORY])
            for hop, start in zip(cosines, range(0, frames, FRAMES_A_HOP), strict=True)
        ]

    def _analyse(self, samples: Floats) -> tuple[Floats, Floats]:
        """Each frame's ripple and energy, after those of earlier frames."""
        samples = np.concatenate([self._samples, samples.T], axis=1)
        self._samples = samples[:, _STEP - _FRAME :]
        frames = sliding_window_view(samples, _FRAME, axis=1)[:, ::_STEP].swapaxes(0, 1)
        spectra = np.fft.rfft(frames * _TAPER)[..., _FIRST_BIN - _NEAR :][..., : _BINS + 2 * _NEAR]
        power = (spectra.real**2 + spectra.imag**2).astype(np.float32)
        ripple = np.concatenate([self._ripple, _ripple(power)])
        energy = power[..., _NEAR:-_NEAR].mean(axis=2) + np.float32(1e-12)
        energy = np.concatenate([self._energy, energy])
        self._ripple, self._energy = ripple[-MAX_LAG:], energy[FRAMES_A_HOP - HISTORY :]
        return ripple, energy

    def _follow(self, cosines: Floats, history: Floats) -> Likeness:
        energy = history[-FRAMES_A_HOP:].max(axis=0)
        self._noise = noise = np.maximum(np.minimum(energy, self._noise * _DRIFT), _SILENCE)
        self._peak = max(float(energy.max()), self._peak / _DRIFT)
        active = energy > np.maximum(noise * _ABOVE_NOISE, self._peak * _BELOW_PEAK)
        if active.any():
            rates = (active[:, None] | active)[..., None] * _TREND_RATE
            self._trend = self._trend + rates * (cosines - self._trend)
        return Likeness(cosines, self._trend, history, energy, noise, active)


def _ripple(power: Floats) -> Floats:
    """At unit length, from spectra with `_NEAR` more bins at each end."""
    compressed = np.sqrt(np.sqrt(np.sqrt(power)))  # So that weak harmonics count too.
    sums = compressed.cumsum(axis=2)
    near = sums[..., 2 * _NEAR :] - sums[..., :_BINS] + compressed[..., :_BINS]
    ripple: Floats = compressed[..., _NEAR:-_NEAR] - near / np.float32(2 * _NEAR + 1)
    ripple /= np.linalg.norm(ripple, axis=2, keepdims=True) + np.float32(1e-9)
    return ripple
