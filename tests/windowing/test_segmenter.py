import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from delayed_fusion import Options
from delayed_fusion.options import MAX_WINDOW_SECONDS
from delayed_fusion.windowing.segments import SEGMENT_SECONDS, Segmenter
from tests.windowing.test_windows import cuts, speech


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.sampled_from([{}, *({"stream": True, "latency": seconds} for seconds in (1, 3, 10))]),
    st.booleans(),
    st.sampled_from([3333, 16_000, 160_000, 1_920_000]),
)
def test_every_sound_is_in_one_segment(seed, options, pauses, size):
    samples, _ = speech(seed, 130, pauses)
    covered = np.zeros(len(samples), int)
    for cut in cuts(samples, Options(**options), size, Segmenter):
        for window in cut.windows:
            assert np.array_equal(window.samples, samples[window.start : window.end])
            assert window.trusted_end - window.start <= SEGMENT_SECONDS[1] * 16000
            covered[window.start : window.trusted_end] += 1
        old = max(0, cut.received - MAX_WINDOW_SECONDS * 16000)
        assert covered[:old][np.abs(samples[:old]) > 0.01].all()
    assert (covered[np.abs(samples) > 0.01] == 1).all()
