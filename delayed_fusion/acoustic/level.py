"""Brings a window to the level that the models know, whatever its scale and its neighbours."""

import re

import numpy as np
from scipy import ndimage

from delayed_fusion.arrays import Floats, quantile

_BLOCK = 640  # 40 ms.
# The RMS of the loudest blocks of speech. Well-recorded speech has about this.
_LEVEL = 0.1
# A passage is quiet if all of it, for at least this many blocks, is this far below the loudest.
_PASSAGE_BLOCKS, _QUIET = 25, 10 ** (-24 / 20)
# It may be speech, and not noise or a breath, if this many blocks stand this far above its floor.
_SPEECH_BLOCKS, _ABOVE_FLOOR = 15, 10 ** (15 / 20)
_LONG_RUN = re.compile(b"\1{%d,}" % _SPEECH_BLOCKS)
_PEAK_BOUNDS = 0.05, 1.0


def evened(samples: Floats) -> Floats:
    """At one level, with any passage of far quieter speech raised to near the rest."""
    if len(samples) < _BLOCK or not (peak := float(max(samples.max(), -samples.min()))):
        return bounded(samples)
    blocks = samples[: len(samples) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    blocks = blocks - np.einsum("ij->i", blocks)[:, None] / np.float32(_BLOCK)
    energies = np.einsum("ij,ij->i", blocks, blocks).tolist()
    levels = [(energy / _BLOCK) ** 0.5 / peak + 1e-7 for energy in energies]
    # A click must not set the level, so it is that of the loudest fifth of a second.
    loudest = sorted(levels)[-5:]
    loud = max(loudest[0], loudest[-1] / 10, 1e-3)
    scaled: Floats = samples * np.float32(min(_LEVEL / loud / peak, 1e30))
    if passages := [found for found in _quiet_passages(levels, loud) if _has_speech(levels[found])]:
        scaled *= _gains(np.array(levels), loud, passages, len(samples))
    return scaled


def bounded(samples: Floats) -> Floats:
    """Unchanged, unless its peak is out of the usual range."""
    peak = np.abs(samples).max()
    wanted = np.float32(np.clip(peak, *_PEAK_BOUNDS))
    return samples if peak in (0, wanted) else samples / peak * wanted


def _quiet_passages(levels: list[float], loud: float) -> list[slice]:
    """One at an edge of the window may go on beyond it, so it need not be so long."""
    is_quiet = bytes(level < _QUIET * loud for level in levels)
    return [
        slice(*run.span())
        for run in _LONG_RUN.finditer(is_quiet)
        if len(run[0]) >= _PASSAGE_BLOCKS or not run.start() or run.end() == len(levels)
    ]


def _has_speech(levels: list[float]) -> bool:
    floor, level = quantile(levels, 0.1), quantile(levels, 0.9)
    least = max(floor * _ABOVE_FLOOR, level / 3)
    return sum(found > least for found in levels) >= _SPEECH_BLOCKS


def _gains(levels: Floats, loud: float, passages: list[slice], samples: int) -> Floats:
    # Closing fills the short gaps between loud sounds, and leaves a passage's edges where they are.
    envelope, gains = ndimage.grey_closing(levels, _PASSAGE_BLOCKS), np.ones_like(levels)
    for passage in passages:
        level = quantile(levels[passage].tolist(), 0.9)
        gains[passage] = loud / 2 / np.maximum(envelope[passage], level)
    centres = (np.arange(len(gains)) + 0.5) * _BLOCK
    smooth = ndimage.minimum_filter1d(gains, 3)
    return np.asarray(np.interp(np.arange(samples), centres, smooth), np.float32)
