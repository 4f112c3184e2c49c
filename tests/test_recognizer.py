"""Real speech through real, small models."""

from itertools import pairwise

import numpy as np
import pytest

from delayed_fusion import Options
from tests.helpers import CLIPS, TEXTS, errors, silence


def test_fusion_mends_what_greedy_decoding_gets_wrong(recognizer):
    noise = np.random.default_rng(0)
    clips = [clip + noise.normal(0, clip.std() / 3, len(clip)).astype("f4") for clip in CLIPS * 4]
    greedy, fused = (
        errors(TEXTS * 4, [result.text for result in recognizer.transcribe_many(clips, options)])
        for options in (Options(fusion="none", beam=1), Options())
    )
    assert fused < greedy


@pytest.mark.parametrize("latency", [1.5, 3, 6])
def test_live_text_matches_file_mode_at_any_step(recognizer, latency):
    samples = np.concatenate([CLIPS[1], CLIPS[3], silence(4), CLIPS[2]])
    live = list(recognizer.stream(samples, Options(latency=latency)))
    assert errors(recognizer.transcribe(samples).text, "".join(u.text for u in live)) <= 2
    assert sum(bool(u.text) for u in live) >= 3
    assert live[-1].partial == ""


def test_a_long_file_then_a_short_one(client):
    """Fifteen minutes, most of them silent, so that it is quick."""
    samples = np.concatenate([*CLIPS, *CLIPS, silence(840), CLIPS[1]])
    long, short = client.transcribe(samples), client.transcribe(CLIPS[1])
    assert errors(" ".join([*TEXTS, *TEXTS, TEXTS[1]]), long.text) <= 10
    assert all(a.start <= b.start for a, b in pairwise(long.words))
    assert long.words[-1].end == pytest.approx(len(samples) / 16000, abs=0.5)
    assert long.stats.encoded_seconds < 55
    assert errors(TEXTS[1], short.text) <= 1
