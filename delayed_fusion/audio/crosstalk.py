"""Finds where a channel holds nothing but the leak or the echo of another.

A recogniser hears speech at any level, so a leak that is left in gives every word twice.
"""

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.arrays import Float64s, Floats
from delayed_fusion.audio.likeness import ECHO_LAG, FRAMES_A_HOP, HISTORY, MAX_LAG, Likeness

Mask = NDArray[np.bool_]

# Two voices of one pitch are alike at every lag, and a leak stands out at one: by more than this.
_CHANCE = 0.12
# What that excess must sum to for each degree of trust in a leak, and where the sum stops.
_SUSPECTED, _BELIEVED, _PROVEN, _MOST_EVIDENCE = 1.0, 2.0, 4.0, 6.0
_GAIN_RATE, _MOST_MUTUAL_GAIN = 0.1, 0.5
# A channel has a sound of its own if that is this far above the leak, and above its noise.
_ABOVE_LEAK, _ABOVE_NOISE = 10 ** (6 / 10), 10 ** (10 / 10)


def _reach() -> Floats:
    """[lag, frame]: how much of a past frame's energy a hop may hold, as a room dies away."""
    age = np.arange(HISTORY)[::-1] - np.arange(MAX_LAG + 1)[:, None]
    decibels = -0.6 * np.maximum(0, age - FRAMES_A_HOP - 1)
    return np.where(age >= -2, 10 ** (decibels / 10), 0).astype(np.float32)


_REACH = _reach()
_IS_ECHO = np.arange(MAX_LAG + 1) >= ECHO_LAG


class Crosstalk:
    """At [i, j], its arrays describe the leak from channel i into channel j."""

    def __init__(self, channels: int) -> None:
        self._by_lag = np.zeros((channels, channels, MAX_LAG + 1), np.float32)
        self._evidence = self._by_lag.max(axis=2)
        self._lag = np.zeros((channels, channels), np.int64)
        self._log_gain = np.zeros((channels, channels))
        self._hops = np.zeros((channels, channels))  # That the gain was learned from.

    @property
    def leaks(self) -> Mask:
        leaks: Mask = self._evidence >= _BELIEVED
        return leaks

    @property
    def in_doubt(self) -> bool:
        return bool(((self._evidence >= _SUSPECTED) & (self._evidence < _BELIEVED)).any())

    def learn(self, hop: Likeness, apart: Mask) -> None:
        """From the pairs of channels that are, or may soon be, `apart`."""
        if not (judged := apart & hop.active[:, None]).any():
            return
        if (proven := self._evidence >= _PROVEN).any():
            # A hop in which both speak says nothing against such a leak.
            judged &= ~proven | (hop.energy < self._gain() * self._sent(hop))
        usual = hop.similarity.mean(axis=2)
        excess = hop.similarity - (usual + usual.T)[..., None] / 2 - _CHANCE
        # A leak is either later than its source, or fainter.
        fainter = (hop.energy < hop.energy[:, None])[..., None]
        excess = np.where(_IS_ECHO | fainter, excess, np.minimum(excess, 0)) * judged[..., None]
        self._by_lag = (self._by_lag + excess).clip(0, _MOST_EVIDENCE)
        self._evidence = self._by_lag.max(axis=2)
        self._lag = (self._by_lag + hop.trend).argmax(axis=2)
        self._learn_gain(hop, np.take_along_axis(excess, self._lag[..., None], axis=2)[..., 0] > 0)

    def _learn_gain(self, hop: Likeness, alike: Mask) -> None:
        self._hops = np.where(self._evidence, self._hops + alike, 0)
        if alike.any():
            frames = -1 - self._lag[..., None] - np.arange(FRAMES_A_HOP)
            sent = hop.history[frames, np.arange(len(hop.energy))[:, None, None]].max(axis=2)
            rate = alike * np.maximum(_GAIN_RATE, 1 / np.maximum(1, self._hops))
            self._log_gain += rate * (np.log(hop.energy / (sent + 1e-12)) - self._log_gain)

    def judge(self, hop: Likeness, apart: Mask) -> tuple[Mask, Mask]:
        """By channel: whether a leak may be heard in a hop, and whether a sound of its own is."""
        leaks = self.leaks & apart
        # Two channels that leak into each other must not both pass for leaks.
        most = np.where(leaks.T, _MOST_MUTUAL_GAIN, np.inf)
        expected = (leaks * np.minimum(self._gain(), most) * self._sent(hop)).max(axis=0)
        return expected > hop.noise, hop.energy > expected + _ABOVE_NOISE * hop.noise

    def _gain(self) -> Float64s:
        """With a margin, so that a leak stays below it."""
        gain: Float64s = _ABOVE_LEAK * np.exp(self._log_gain)
        return gain

    def _sent(self, hop: Likeness) -> Floats:
        """The energy of each leak's source that may reach this hop."""
        sent: Floats = (_REACH[self._lag] * hop.history.T[:, None]).max(axis=2)
        return sent
