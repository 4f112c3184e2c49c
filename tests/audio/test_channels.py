"""Which channels are mixed, and which are parted. No model is needed to see that."""

import tracemalloc
from collections import defaultdict

import numpy as np
import pytest

from delayed_fusion import Options
from delayed_fusion.audio.channels import router
from tests.audio.helpers import LEFT, RIGHT, delayed, reverberated, together
from tests.helpers import CLIPS, silence

SPEECH = np.concatenate(CLIPS[:3])
live_or_not = pytest.mark.parametrize("live", [False, True], ids=["file", "live"])


def route(samples, live=False, block=8000, **options):
    """Each signal over the whole time, with zeros where it was not given."""
    routing = router(samples.shape[1], Options(stream=live, **options))
    blocks = np.split(samples.astype(np.float32), range(block, len(samples), block))
    routed = [signals for block in blocks for signals in routing.push(block)] + routing.flush()
    whole, position = defaultdict(lambda: np.zeros(len(samples), np.float32)), 0
    for signals in routed:
        for channel, signal in signals.items():
            whole[channel][position : position + len(signal)] = signal
        position += len(signal)
    assert position == len(samples)
    return dict(whole)


def noisy(samples, decibels_below, seed):
    noise = np.random.default_rng(seed).normal(size=len(samples))
    return samples + noise * samples.std() * 10 ** (-decibels_below / 20)


def energy(samples):
    return float(samples @ samples)


ONE_SOUND = {
    "the same": (SPEECH, SPEECH),
    "panned": (SPEECH, 0.3 * SPEECH),
    "out of phase": (SPEECH, -SPEECH),
    "spaced microphones": (SPEECH, delayed(SPEECH, 0.02)),
    "a room": (SPEECH, reverberated(SPEECH, 0.4)),
    "a hall": (SPEECH, reverberated(SPEECH, 1)),
    "a noisy array": [noisy(delayed(SPEECH, n / 4000), 10, n) for n in range(6)],
}


@live_or_not
@pytest.mark.parametrize("kind", ONE_SOUND)
def test_one_sound_is_mixed(kind, live):
    signals = route(together(*ONE_SOUND[kind]), live)
    assert list(signals) == [None]
    assert energy(signals[None]) > 0.1 * energy(SPEECH)


@live_or_not
@pytest.mark.parametrize(("gain", "delay"), [(0.05, 0), (1, 0.15), (0.5, 0.5)])
def test_a_faint_or_late_copy_is_left_out(gain, delay, live):
    samples = together(gain * delayed(SPEECH, delay), SPEECH)
    signals = route(samples, live)
    assert energy(signals[1] - samples[:, 1]) < 1e-3 * energy(SPEECH)
    assert energy(signals[0]) < 0.01 * energy(samples[:, 0])


@live_or_not
@pytest.mark.parametrize(("gain", "wait"), [(1, 0), (0.03, 0), (1, 8)])
def test_two_speakers_are_parted_and_left_as_they_were(gain, wait, live):
    samples = together(LEFT, gain * delayed(RIGHT, wait)).astype(np.float32)
    signals = route(samples, live)
    assert np.array_equal(np.stack([signals.pop(0), signals.pop(1)], axis=1), samples)
    assert not signals


@live_or_not
@pytest.mark.parametrize("delay", [0, 0.2])
def test_each_side_of_a_call_loses_the_others_echo_and_keeps_its_own_speech(delay, live):
    left, right = together(LEFT, delayed(RIGHT, 9)).T
    echoes = 0.07 * delayed(together(right, left).T[0], delay), 0.07 * delayed(left, delay)
    signals = route(together(left, right) + together(*echoes)[: len(left)], live)
    turn = 8 * 16000
    assert energy(signals[0][:turn] - left[:turn]) < 1e-3 * energy(left)
    assert energy(signals[1][turn:] - right[turn:]) < 1e-3 * energy(right)
    assert energy(signals[1][:turn]) + energy(signals[0][turn:]) < 0.02 * energy(echoes[1])


def test_a_recording_may_change_from_one_sound_to_two_and_back():
    shared, pause = together(CLIPS[3], CLIPS[3]), together(silence(0.5), silence(0.5))
    call = together(LEFT, RIGHT)
    signals = route(np.concatenate([shared, pause, call, pause, shared]))
    assert energy(signals[None]) == pytest.approx(2 * energy(CLIPS[3]), rel=0.1)
    assert energy(signals[1]) == pytest.approx(energy(RIGHT), rel=0.15)


def test_a_stereo_pair_beside_another_speaker_is_mixed_by_itself():
    assert list(route(together(RIGHT, LEFT, 0.5 * LEFT))) == [0, 1]


def test_the_user_can_overrule_it():
    assert list(route(together(LEFT, RIGHT), channels="mix")) == [None]
    assert list(route(together(LEFT, LEFT), channels="split")) == [0, 1]


@live_or_not
def test_the_sizes_of_the_blocks_do_not_matter(live):
    samples = together(LEFT + 0.1 * np.resize(RIGHT, len(LEFT)), delayed(RIGHT, 0.2))
    small, large = route(samples, live, block=333), route(samples, live, block=50_000)
    assert all(np.array_equal(small[channel], large[channel]) for channel in {*small, *large})


@pytest.mark.parametrize("block", [together(LEFT, RIGHT), together(silence(7), silence(7))])
def test_memory_does_not_grow(block):
    routing, used = router(2, Options()), []
    tracemalloc.start()
    for _ in range(24):
        routing.push(block)
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[-1] < 1.2 * used[11]
