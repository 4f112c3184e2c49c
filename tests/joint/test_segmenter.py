import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from delayed_fusion import Options
from delayed_fusion.joint.segmenter import MAX_SEGMENTS, SEGMENT_SECONDS, Segmenter
from delayed_fusion.options import MAX_UNSEARCHED_SECONDS
from tests.acoustic.test_windows import FRAME, speech


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.sampled_from([{}, *({"stream": True, "latency": seconds} for seconds in (1, 3, 10))]),
    st.booleans(),
    st.sampled_from([3333, 16_000, 160_000, 1_920_000]),
)
def test_every_sound_is_in_one_segment(seed, options, pauses, size):
    samples, _ = speech(seed, 130, pauses)
    segmenter, covered = Segmenter(Options(**options), FRAME), np.zeros(len(samples), int)
    for start in range(0, len(samples), size):
        window, audio = segmenter.push(samples[start : start + size], start + size >= len(samples))
        assert np.array_equal(audio, samples[window.start : window.end])
        assert len(window.segments) <= MAX_SEGMENTS
        for first, end in window.segments:
            assert 0 < end - first <= SEGMENT_SECONDS[1] * 16000
            covered[window.start + first : window.start + end] += 1
        old = max(0, window.received - MAX_UNSEARCHED_SECONDS * 16000)
        assert covered[:old][np.abs(samples[:old]) > 0.01].all()
    assert (covered[np.abs(samples) > 0.01] == 1).all()
