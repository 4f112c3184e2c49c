"""Decides which channels to mix, and which to decode apart."""

from collections import defaultdict, deque
from itertools import islice
from typing import Protocol

import numpy as np

from delayed_fusion.arrays import Floats, Ints
from delayed_fusion.audio.crosstalk import Crosstalk, Mask
from delayed_fusion.audio.likeness import (
    ECHO_LAG,
    HOP,
    HOPS_A_SECOND,
    Likeness,
    LikenessMeter,
)
from delayed_fusion.audio.mixing import Mixer
from delayed_fusion.options import Options

Signals = dict[int | None, Floats]
"""The same stretch of time as mono samples, by channel. None stands for the mix of them all."""

# Two voices are mostly less alike than this, and one voice in a hall is mostly more.
_CHANCE = 0.2
# A pair is judged once its evidence sums to the first, either way. The sum stops at the second.
_SURE, _MOST_EVIDENCE = 1.5, 2.5
# Channels further apart in level than this are not one sound in stereo: one leaks into the other.
_STEREO_DECIBELS, _IMBALANCE_RATE = 14.0, 0.07
# In hops: what is always held back, and the most that is while in doubt.
_FILE_HOLD, _LIVE_HOLD = (2 * HOPS_A_SECOND, 60 * HOPS_A_SECOND), (0, 2 * HOPS_A_SECOND)
# A channel's own sound keeps it open from this many hops before, until that many after.
_OPEN_BEFORE, _OPEN_AFTER = 2, 3


class Router(Protocol):
    def push(self, samples: Floats) -> list[Signals]:
        """From [samples, channels]. It may hold some back."""

    def flush(self) -> list[Signals]: ...


def router(channels: int, options: Options) -> Router:
    if channels == 1 or options.channels != "auto":
        return FixedRouter(split=options.channels == "split")
    return AutoRouter(channels, options.stream)


class FixedRouter:
    def __init__(self, split: bool) -> None:
        self._mixer = None if split else Mixer()

    def push(self, samples: Floats) -> list[Signals]:
        return [{None: self._mixer.mix(samples)} if self._mixer else dict(enumerate(samples.T))]

    def flush(self) -> list[Signals]:
        return []


class Grouping:
    """Which pairs of channels carry one sound. A verdict stands until the opposite one is sure."""

    def __init__(self, channels: int) -> None:
        self._evidence = np.zeros((channels, channels))  # Positive for one sound.
        self._verdicts = np.zeros((channels, channels))
        self._imbalance = np.full((channels, channels), _STEREO_DECIBELS)
        self._pairs = ~np.eye(channels, dtype=bool)

    @property
    def in_doubt(self) -> bool:
        unsure = (self._evidence != 0) & (np.abs(self._evidence) < _SURE)
        return bool(unsure.any() or not self._verdicts.any())

    @property
    def may_part(self) -> Mask:
        return np.logical_and(self._pairs, self._evidence < _SURE)

    def weigh(self, hop: Likeness) -> None:
        heard = hop.active[:, None] | hop.active
        evidence = self._verdicts * _CHANCE / 4  # In silence, a doubt fades.
        if heard.any():
            evidence = np.where(heard, self._stereo_similarity(hop, heard) - _CHANCE, evidence)
        self._evidence = (self._evidence + self._pairs * evidence).clip(
            -_MOST_EVIDENCE, _MOST_EVIDENCE
        )
        is_sure = np.abs(self._evidence) >= _SURE
        self._verdicts = np.where(is_sure, np.sign(self._evidence), self._verdicts)

    def _stereo_similarity(self, hop: Likeness, heard: Mask) -> Floats:
        """Each pair's similarity, or 0 if one is only a faint or a late copy of the other."""
        decibels = 10 * np.log10(hop.energy)
        imbalance = np.minimum(np.abs(decibels[:, None] - decibels), 2 * _STEREO_DECIBELS)
        self._imbalance += heard * _IMBALANCE_RATE * (imbalance - self._imbalance)
        lag, trend = hop.trend.argmax(axis=2), hop.trend.max(axis=2)
        similarity = np.take_along_axis(hop.similarity, lag[..., None], axis=2)[..., 0]
        stereo = similarity * ((lag < ECHO_LAG) & (self._imbalance < _STEREO_DECIBELS))
        # Of a pair's two directions, that in which the channels are more alike.
        stereo = np.where(trend > trend.T, stereo, stereo.T)
        return np.maximum(stereo, stereo.T)

    def leaders(self) -> Ints:
        """For each channel, the first of those that it is mixed with."""
        linked = np.where(self._verdicts, self._verdicts, self._evidence) >= 0
        while not np.array_equal(linked, further := linked @ linked):
            linked = further
        leaders: Ints = linked.argmax(axis=1)
        return leaders


class AutoRouter:
    """Mixes channels that carry one sound, and parts those that do not.

    Audio is held back while that is in doubt, so a change applies from where it began.
    """

    def __init__(self, channels: int, live: bool) -> None:
        self._meter, self._grouping = LikenessMeter(channels), Grouping(channels)
        self._crosstalk = Crosstalk(channels)
        self._least_held, self._most_held = _LIVE_HOLD if live else _FILE_HOLD
        self._rest = np.empty((0, channels), np.float32)
        self._held: deque[tuple[Floats, Likeness]] = deque()
        self._leaders = np.zeros(channels, np.int64)
        self._mixers: defaultdict[int, Mixer] = defaultdict(Mixer)
        self._hops_since_own = np.full(channels, np.inf)
        self._open = np.ones(channels, bool)
        self._has_released = False

    def push(self, samples: Floats) -> list[Signals]:
        samples = np.concatenate([self._rest, samples])
        whole = len(samples) - len(samples) % HOP
        self._rest, released = samples[whole:], []
        for at, hop in enumerate(self._meter.measure(samples[:whole]) if whole else []):
            self._held.append((samples[at * HOP : (at + 1) * HOP], hop))
            self._grouping.weigh(hop)
            self._crosstalk.learn(hop, self._grouping.may_part)
            released += self._release(self._to_hold())
        return released

    def flush(self) -> list[Signals]:
        released = self._release(0)
        return [*released, self._mix(self._rest * self._open)]

    def _to_hold(self) -> int:
        if self._grouping.in_doubt or self._crosstalk.in_doubt:
            return self._most_held
        return max(self._least_held, _OPEN_BEFORE * bool(self._crosstalk.leaks.any()))

    def _release(self, keep: int) -> list[Signals]:
        if len(self._held) <= keep:
            return []
        released, leaders = [], self._grouping.leaders()
        if self._has_released and (leaders != self._leaders).any():
            # Change over at a quiet moment before the doubt began, so that no word is cut.
            before = [hop.energy.sum() for _, hop in islice(self._held, self._least_held + 1)]
            released += [self._release_one() for _ in range(np.argmin(before))]
        self._leaders, self._has_released = leaders, True
        return released + [self._release_one() for _ in range(len(self._held) - keep)]

    def _release_one(self) -> Signals:
        self._open = self._gate()
        samples, _ = self._held.popleft()
        return self._mix(samples * self._open)

    def _gate(self) -> Mask:
        """The channels that hold more than a leak, at the oldest hop."""
        apart = self._leaders[:, None] != self._leaders
        if not (self._crosstalk.leaks & apart).any():
            return np.ones_like(self._open)
        coming = islice(self._held, _OPEN_BEFORE + 1)
        leaky, own = np.stack([self._crosstalk.judge(hop, apart) for _, hop in coming], axis=1)
        self._hops_since_own = np.where(own[0], 0, self._hops_since_own + 1)
        is_open: Mask = ~leaky[0] | own.any(axis=0) | (self._hops_since_own <= _OPEN_AFTER)
        return is_open

    def _mix(self, samples: Floats) -> Signals:
        if not self._leaders.any():
            return {None: self._mixers[0].mix(samples)}
        return {
            leader: self._mixers[leader].mix(samples[:, self._leaders == leader])
            for leader in sorted(set(self._leaders.tolist()))
        }
