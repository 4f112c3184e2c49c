"""Notices, as audio comes, that the speaker may have stopped.

This only says when to look: the acoustic model decides whether a turn has ended. It is cheap
enough to run on both sides. A client ends a chunk there, and the server cuts a window there.
"""

import numpy as np

from delayed_fusion.arrays import Floats

BLOCKS_A_SECOND = 50
# The acoustic model may place a word's end after it has faded, so the look comes this much late.
_MARGIN_SECONDS = 0.04
# A block is quiet this far below the speech. In noise, being near the noise is enough.
_BELOW_SPEECH = 10 ** (-20 / 10)
_ABOVE_NOISE, _BELOW_SPEECH_IN_NOISE = 10 ** (6 / 10), 10 ** (-8 / 10)
# The two levels drift toward the audio by 3 dB a second.
_DRIFT = 10 ** (3 / 10 / BLOCKS_A_SECOND)
_DIGITAL_SILENCE = 1e-20


class PauseDetector:
    """Its answers depend on the audio alone, at any level, however that is cut into pieces."""

    def __init__(self, sample_rate: int, pause_seconds: float) -> None:
        self._block = sample_rate // BLOCKS_A_SECOND
        self._pause_blocks = round((pause_seconds + _MARGIN_SECONDS) * sample_rate / self._block)
        self._rest = np.empty(0, np.float32)
        self._position = 0
        self.sound_began = 0
        """The position at which the last pause ended."""
        self._speech_level, self._noise_level = 0.0, np.inf
        self._quiet_blocks = self._pause_blocks  # Quiet at the start is no pause.
        self._recent = [self._quiet_blocks]  # Before the last push, and after each block.

    @property
    def is_paused(self) -> bool:
        return self._quiet_blocks >= self._pause_blocks

    @property
    def earliest_pause(self) -> int:
        """No pause that is still to be found lies before this position."""
        missing = self._pause_blocks - (-1 if self.is_paused else self._quiet_blocks)
        return self._position + missing * self._block

    def push(self, samples: Floats) -> list[int]:
        """Each position in the stream, in samples, at which a pause has become long enough."""
        if len(self._rest):
            samples = np.concatenate([self._rest, samples])
        whole = len(samples) - len(samples) % self._block
        self._rest = samples[whole:].copy()
        with np.errstate(all="ignore"):  # The windower refuses NaN and infinity by name.
            blocks = samples[:whole].reshape(-1, self._block)
            blocks = blocks - np.einsum("ij->i", blocks)[:, None] / np.float32(self._block)
            energies = np.einsum("ij,ij->i", blocks, blocks) / np.float32(self._block)
        pauses, self._recent = [], [self._quiet_blocks]
        for energy in energies.tolist():
            if not (is_quiet := self._is_quiet(energy)) and self.is_paused:
                self.sound_began = self._position
            self._position += self._block
            self._quiet_blocks = self._quiet_blocks + 1 if is_quiet else 0
            self._recent.append(self._quiet_blocks)
            if self._quiet_blocks == self._pause_blocks:
                pauses.append(self._position)
        return pauses

    def quiet_seconds(self, position: int) -> float:
        """For how long it had been quiet at a position within the last push."""
        return (
            self._recent[position // self._block - self._position // self._block - 1]
            / BLOCKS_A_SECOND
        )

    def _is_quiet(self, energy: float) -> bool:
        if energy < _DIGITAL_SILENCE:
            return True
        speech = self._speech_level = max(energy, self._speech_level / _DRIFT)
        noise = self._noise_level = min(energy, self._noise_level * _DRIFT)
        in_noise = min(noise * _ABOVE_NOISE, speech * _BELOW_SPEECH_IN_NOISE)
        return energy < max(speech * _BELOW_SPEECH, in_noise)
