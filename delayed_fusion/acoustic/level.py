"""Brings a window to the level that the models know, whatever its scale and its neighbours."""

import numpy as np
from scipy import ndimage

from delayed_fusion.arrays import Floats

_BLOCK = 640  # 40 ms.
# The RMS of the loudest blocks of speech. Well-recorded speech has about this.
_LEVEL = 0.1
# A passage is quiet if all of it, for at least this many blocks, is this far below the loudest.
_PASSAGE_BLOCKS, _QUIET = 25, 10 ** (-24 / 20)
# It may be speech, and not noise or a breath, if this many blocks stand this far above its floor.
_SPEECH_BLOCKS, _ABOVE_FLOOR = 15, 10 ** (15 / 20)
_PEAK_BOUNDS = 0.05, 1.0


def evened(samples: Floats) -> Floats:
    """At one level, with any passage of far quieter speech raised to near the rest."""
    if len(samples) < _BLOCK or not (peak := float(max(samples.max(), -samples.min()))):
        return bounded(samples)
    samples = samples / np.float32(peak)
    blocks = samples[: len(samples) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    blocks = blocks - np.einsum("ij->i", blocks)[:, None] / np.float32(_BLOCK)
    levels = np.sqrt(np.einsum("ij,ij->i", blocks, blocks) / np.float32(_BLOCK)) + np.float32(1e-7)
    # A click must not set the level, so it is that of the loudest fifth of a second.
    loudest = np.sort(levels)[-5:].tolist()
    loud = max(loudest[0], loudest[-1] / 10, 1e-3)
    if (gains := _passage_gains(levels, loud)) is not None:
        centres = (np.arange(len(gains)) + 0.5) * _BLOCK
        samples *= np.interp(np.arange(len(samples)), centres, gains).astype(np.float32)
    samples *= np.float32(_LEVEL / loud)
    return samples


def bounded(samples: Floats) -> Floats:
    """Unchanged, unless its peak is out of the usual range."""
    peak = np.abs(samples).max()
    wanted = np.float32(np.clip(peak, *_PEAK_BOUNDS))
    return samples if peak in (0, wanted) else samples / peak * wanted


def _passage_gains(levels: Floats, loud: float) -> Floats | None:
    """Each block's gain, or None if there is no quiet passage of speech."""
    if b"\1" * _SPEECH_BLOCKS not in (levels < _QUIET * loud).tobytes():
        return None
    # Closing fills the short gaps between loud sounds, and leaves a passage's edges where they are.
    envelope = ndimage.grey_closing(levels, _PASSAGE_BLOCKS)
    gains = np.ones_like(levels)
    for (passage,) in ndimage.find_objects(ndimage.label(envelope < _QUIET * loud)[0]):
        floor, level = np.quantile(levels[passage], [0.1, 0.9])
        if (levels[passage] > max(floor * _ABOVE_FLOOR, level / 3)).sum() >= _SPEECH_BLOCKS:
            gains[passage] = loud / 2 / np.maximum(envelope[passage], level)
    return ndimage.minimum_filter1d(gains, 3) if (gains > 1).any() else None
