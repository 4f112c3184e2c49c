"""Mixes channels down to one."""

import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE

_MEMORY_SECONDS = 2


class Mixer:
    """Takes the mean of the channels, with any that is wired backwards turned over.

    FFmpeg's own downmix would cancel that one, and drop what it takes for a subwoofer's.
    """

    def __init__(self) -> None:
        self._products = np.zeros((1, 1))  # Of each pair of channels, over the last seconds.

    def mix(self, channels: Floats) -> Floats:
        """From [samples, channels] to [samples]."""
        if (count := channels.shape[1]) == 1:
            return channels[:, 0]
        kept = np.exp(-len(channels) / SAMPLE_RATE / _MEMORY_SECONDS)
        earlier = kept * self._products if len(self._products) == count else 0
        self._products = earlier + (channels.T @ channels).astype(np.float64)
        energy = self._products.diagonal()
        opposed = self._products[energy.argmax()] < -0.5 * np.sqrt(energy * energy.max())
        mono: Floats = channels @ (np.where(opposed, -1, 1) / count).astype(np.float32)
        return mono
