"""The frontend and the joiner, against an encoder that reads labels straight off the samples."""

import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from delayed_fusion import Options, RequestError
from delayed_fusion.acoustic.features import Waveform
from delayed_fusion.acoustic.frontend import Frontend, Window
from delayed_fusion.acoustic.spec import MAX_WINDOW_SECONDS, AcousticSpec
from delayed_fusion.search.beam_search import compile_search
from delayed_fusion.search.driver import drive_one
from delayed_fusion.stream import StreamDecoder
from tests.helpers import CLIPS, silence

FRAME = 1280
LABELS = ["<blank>", *(f"▁{letter}" for letter in "abcdefg"), *"xyz"]
SPEC = AcousticSpec(labels=LABELS, blank=0, frame_samples=FRAME, features=Waveform(normalize=False))


def speech(seed, seconds, pauses):
    """A label on every third frame or so, as bursts of noise, and its text."""
    random, path = np.random.default_rng(seed), []
    while len(path) * FRAME < seconds * 16000:
        for label in [random.integers(1, 8), *random.integers(8, 11, random.integers(3))]:
            path += [label, 0, 0]
        path += [0] * (random.choice([0, 8, 60], p=[0.9, 0.08, 0.02]) if pauses else 0)
    path = np.array(path)
    loudness = np.where(path > 0, 0.1, 1e-3)[:, None]
    frames = (random.normal(size=(len(path), FRAME)) * loudness).astype(np.float32)
    frames[:, 0] = path / 1e4
    return frames.ravel(), SPEC.vocabulary.spell(path[path > 0]).strip()


def encode(samples, shift):
    """Each window sees the labels at slightly different frames, as real encoders do."""
    path = np.round(samples[::FRAME] * 1e4).astype(int)
    if len(path) > 4 and not path[:shift].any():
        path = np.append(path[shift:], [0] * shift).astype(int)
    return np.log(np.eye(len(LABELS), dtype=np.float32)[path] + 1e-9)


def updates(samples, options, size):
    frontend, decoder = Frontend(options, FRAME), StreamDecoder(SPEC, options, None)
    for index, start in enumerate(range(0, len(samples), size)):
        window, audio = frontend.push(samples[start : start + size], start + size >= len(samples))
        assert len(audio) <= MAX_WINDOW_SECONDS * 16000
        yield drive_one(decoder.step(window, encode(audio, index % 3)), None)


@settings(max_examples=30)
@given(
    st.integers(0, 999),
    st.booleans(),
    st.booleans(),
    st.sampled_from([333, 12_800, 50_001, 640_000]),
)
def test_no_stretch_is_dropped_or_doubled(seed, live, pauses, size):
    samples, text = speech(seed, 70, pauses)
    assert (
        "".join(u.text for u in updates(samples, Options(fusion="none", stream=live), size)) == text
    )


@pytest.mark.parametrize("pauses", [False, True])
def test_live_words_are_final_soon_after_they_end(pauses):
    options = Options(fusion="none", stream=True)
    for update in updates(speech(1, 60, pauses)[0], options, 12_800):
        assert all(update.stats.audio_seconds - w.end < 2 * options.latency for w in update.words)
        assert len(update.partial.split()) < 16


@pytest.mark.parametrize("live", [False, True])
def test_memory_does_not_grow_with_the_stream(live):
    samples, held = speech(2, 240, pauses=False)[0], []
    compile_search()  # Or a function that is first needed in mid-stream would be loaded then.
    tracemalloc.start()
    for _ in updates(samples, Options(fusion="none", stream=live), 16_000):
        sys._clear_type_cache()  # It keeps up to 4,096 of the names that Numba looks up.
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[-60:]) < 1.1 * max(held[30:90])


def steady(kind):
    white = np.random.default_rng(0).normal(0, 0.05, 600 * 16000)
    return {
        "silence": lambda: white * 0,
        "white": lambda: white,
        "rumble": lambda: signal.lfilter([0.1], [1, -0.99], white),
        "hum": lambda: (
            white / 100 + 0.1 * np.sign(np.sin(np.arange(len(white)) * np.pi * 120 / 16000))
        ),
    }[kind]().astype(np.float32)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("kind", ["silence", "white", "rumble", "hum"])
def test_ten_steady_minutes_never_reach_the_encoder(kind, live):
    options = Options(stream=live)
    frontend, pieces = Frontend(options, FRAME), np.split(steady(kind), 600 if live else 60)
    assert not any(len(frontend.push(piece, piece is pieces[-1])[1]) for piece in pieces)


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (1e-4, 0), (30, 0), (1, 1)])
def test_speech_reaches_the_encoder_however_quiet_clipped_or_noisy(gain, noise):
    samples = np.concatenate([silence(10), np.clip(CLIPS[1] * gain, -1, 1), silence(10)])
    samples += np.random.default_rng(0).normal(0, noise * CLIPS[1].std(), len(samples)).astype("f4")
    window, _ = Frontend(Options(), FRAME).push(samples, last=True)
    assert 8 * 16000 <= window.start <= 10 * 16000
    assert 12.9 * 16000 <= window.end <= 15 * 16000


def test_a_window_that_was_lost_fails_the_stream():
    decoder = StreamDecoder(SPEC, Options(fusion="none"), None)
    with pytest.raises(RequestError, match="chunk 0"):
        drive_one(decoder.step(Window(index=1, received=0), encode(silence(0), 0)), None)
