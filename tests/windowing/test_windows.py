"""Windowing and joining, against an encoder that reads labels straight off the samples."""

import sys
import tracemalloc
from concurrent.futures import Future
from functools import partial
from itertools import cycle, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from delayed_fusion import Options
from delayed_fusion.acoustic.features import Waveform
from delayed_fusion.acoustic.frames import IMPOSSIBLE, Frames
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.options import MAX_WINDOW_SECONDS
from delayed_fusion.search.ctc.reader import FrameReader
from delayed_fusion.search.ctc.search import compile_search
from delayed_fusion.stream_decoder import EncodingQueue, StreamDecoder
from delayed_fusion.terms.term_list import NO_TERMS
from delayed_fusion.text.writer import Writer
from delayed_fusion.windowing import overlapping
from delayed_fusion.windowing.joiner import Joiner
from delayed_fusion.windowing.segments import Segmenter
from delayed_fusion.windowing.window import Window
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


OverlappingWindower = partial(overlapping.OverlappingWindower, context=SPEC.context)


def cuts(samples, options, size, kind=OverlappingWindower):
    windower = kind(options, FRAME)
    for start in range(0, len(samples), size):
        yield windower.push(samples[start : start + size], start + size >= len(samples))


def updates(samples, options, size):
    def start_encoding(window):
        assert 0 < len(window.samples) <= MAX_WINDOW_SECONDS * 16000
        (done := Future()).set_result(encode(window.samples, next(shifts)))
        return {"encoder": done}

    shifts, language, encodings = (
        cycle(range(3)),
        LanguageScore(options),
        EncodingQueue(start_encoding),
    )
    search, writer = (
        FrameReader(SPEC, None, options, language),
        Writer(NO_TERMS, options, None),
    )
    decoder = StreamDecoder(search, language, writer, options.turn_silence)
    for cut in cuts(samples, options, size):
        encodings.add(cut.windows)
        yield drive_one(decoder.decode(cut, encodings))


@pytest.mark.parametrize("kind", [OverlappingWindower, Segmenter])
@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_100_seconds_give_the_same_windows_in_chunks_of_any_size(kind, live, rate):
    samples = np.concatenate([*CLIPS, silence(5), *CLIPS * 4, silence(1), *CLIPS])[: 100 * 16000]
    samples = signal.resample_poly(samples, rate // 100, 160).astype("f4")
    assert len(samples) == 100 * rate
    options = Options(stream=live, sample_rate=rate)
    first, *others = (
        [w for cut in cuts(samples, options, round(seconds * rate), kind) for w in cut.windows]
        for seconds in (0.02, 1, 10, 120)
    )
    assert len(first) >= 4
    for windows in others:
        assert windows == first
        assert all(
            np.array_equal(a.samples, b.samples) for a, b in zip(windows, first, strict=True)
        )


@pytest.mark.parametrize("turn_silence", [0.4, 0.8, 2, 4])
def test_a_turn_ends_at_each_long_pause_and_nowhere_else(turn_silence):
    samples, _ = speech(3, 90, pauses=True)
    options = Options(fusion="none", stream=True, turn_silence=turn_silence)
    words, late = [], {}
    for update in list(updates(samples, options, 320))[:-1]:
        words += update.words
        if update.end_of_turn:
            assert not update.partial
            late[words[-1]] = update.stats.audio_seconds - words[-1].end - turn_silence
    gaps = {a: b.start - a.end for a, b in pairwise(words)}
    # This encoder moves a label by up to two frames.
    assert set() < {word for word, gap in gaps.items() if gap > turn_silence + 0.3} <= set(late)
    assert all(gaps.get(word, 9) > turn_silence - 0.2 for word in late)
    assert 0 <= min(late.values()) <= np.median(list(late.values())) <= 0.3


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
        sys._clear_internal_caches()  # One keeps up to 4,096 of the names that Numba looks up.
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[-60:]) < 1.1 * max(held[30:90])


def test_a_long_pause_is_seldom_encoded_and_soft_speech_in_it_is_still_heard():
    """Bursts of faint noise, which are not steady, stand for a breath or a keyboard."""
    faint = np.random.default_rng(0).normal(0, 1e-4, 7 * 16000).astype(np.float32)
    faint *= 1 + 9 * (np.arange(len(faint)) // 4000 % 2)
    samples = np.concatenate([10 * CLIPS[1], faint])
    found = [w for cut in cuts(samples, Options(stream=True), 1600) for w in cut.windows]
    assert sum(window.end > len(CLIPS[1]) + 2 * 16000 for window in found) <= 3
    assert all(later.start <= earlier.trusted_end for earlier, later in pairwise(found))
    assert found[-1].end == len(samples)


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
    found = cuts(steady(kind), Options(stream=live), 160_000)
    assert not any(cut.windows for cut in found)


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (1e-4, 0), (30, 0), (1, 1)])
def test_speech_reaches_the_encoder_however_quiet_clipped_or_noisy(gain, noise):
    samples = np.concatenate([silence(10), np.clip(CLIPS[1] * gain, -1, 1), silence(10)])
    samples += np.random.default_rng(0).normal(0, noise * CLIPS[1].std(), len(samples)).astype("f4")
    (window,) = OverlappingWindower(Options(), FRAME).push(samples, last=True).windows
    assert 8 * 16000 <= window.start <= 10 * 16000
    assert 12.9 * 16000 <= window.end <= 15 * 16000


def test_a_word_that_begins_at_the_end_of_a_pause_is_left_to_the_next_window():
    path = np.array([1] + [0] * 39)
    probabilities = np.eye(len(LABELS), dtype=np.float32)[path] + 1e-9
    probabilities[-1, [0, 2]] = 0.6, 0.4  # A bonus for words would take the second.
    window = Window(0, 40 * FRAME, 27 * FRAME, False, False, 0, silence(3.2))
    joined = Joiner(SPEC, 0.8).join(window, Frames.of(np.log(probabilities)))
    assert joined.paused and joined.frames.best.tolist() == path.tolist()
    assert joined.frames.log_probs_of(2)[-1] == IMPOSSIBLE


@pytest.mark.parametrize(("gap_loudness", "turns"), [(0.1, 1), (1e-3, 2)])
def test_a_short_turn_silence_does_not_end_a_turn_within_a_slow_word(gap_loudness, turns):
    """No label comes for 0.64 s, and a step ends near the end of that."""
    path = np.array([1, 2] * 9 + [0] * 8 + [3, 4] * 6 + [0] * 25)
    loudness = np.where(path > 0, 0.1, 1e-3) * np.resize([1, 0.3, 0.3], len(path))
    loudness[18:26] = gap_loudness
    frames = (np.random.default_rng(0).normal(size=(len(path), FRAME)).T * loudness).T.astype("f4")
    frames[:, 0] = path / 1e4
    found = updates(frames.ravel(), Options(stream=True, turn_silence=0.35, fusion="none"), 800)
    assert sum(update.end_of_turn for update in found) == turns
