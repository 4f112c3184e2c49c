"""Finds silence, steady noise and pauses from the signal alone, at any recording level."""

import numpy as np
from scipy import fft

from delayed_fusion.arrays import Floats, quantile

_BLOCK = 640  # 40 ms, so 25 Hz for each FFT bin.
_TAPER = np.hanning(_BLOCK).astype(np.float32)
_BAND_BINS = np.array([6, 24, 48, 96, 160])  # Bands from 150, 600, 1200, 2400 and 4000 Hz up.
# A band of steady noise stays within these ratios of its median. Speech goes far past both.
_STEADY_RATIOS = 10 ** (-9 / 10), 10 ** (5 / 10)
_PAUSE_RATIO = 10 ** (-15 / 10)
_PAUSE_BLOCKS = 8


def is_steady(samples: Floats) -> bool:
    """True of silence and of steady noise. It takes about a second of audio to tell."""
    lowest, highest = _STEADY_RATIOS
    for band in _moving_sum(_band_energy(samples), 3).T.tolist():
        median = quantile(band, 0.5)
        if min(band) < lowest * median or max(band) > highest * median:
            return False
    return True


def find_pause(samples: Floats, after: int = 0) -> int | None:
    """The `quietest` point `after` a sample, if it is far quieter than the speech."""
    energy = _loudness(samples)
    later = energy[after // _BLOCK :]
    if not len(later) or later.min() > _PAUSE_RATIO * quantile(energy.tolist(), 0.75):
        return None
    return _middle(after // _BLOCK + later.argmin())


def quietest(samples: Floats) -> int:
    """The middle of the quietest third of a second."""
    return _middle(_loudness(samples).argmin())


def _loudness(samples: Floats) -> Floats:
    return _moving_sum(np.einsum("ij->i", _band_energy(samples)), _PAUSE_BLOCKS)


def _middle(first_block: np.intp) -> int:
    return (int(first_block) + _PAUSE_BLOCKS // 2) * _BLOCK


def _band_energy(samples: Floats) -> Floats:
    blocks = samples[: len(samples) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    parts = fft.rfft(blocks * _TAPER).view(np.float32)  # Real and imaginary, side by side.
    energy: Floats = np.add.reduceat(np.square(parts, out=parts), 2 * _BAND_BINS, axis=1)
    return energy + np.float32(1e-12)


def _moving_sum(rows: Floats, count: int) -> Floats:
    kept = max(0, len(rows) - count + 1)
    total = rows[:kept].copy()
    for first in range(1, count):
        total += rows[first : first + kept]
    return total
