import numpy as np
import pytest

from delayed_fusion import Options
from delayed_fusion.audio.chunking import Chunker
from tests.helpers import CLIPS, silence


@pytest.mark.parametrize("turn_silence", [0.2, 0.5, 0.8])
@pytest.mark.parametrize("rate", [16_000, 24_000])
def test_a_chunk_comes_with_the_small_piece_that_completes_it(rate, turn_silence):
    samples = np.concatenate([CLIPS[1], silence(2), CLIPS[0][:9000], silence(1.5), CLIPS[3]])
    options = Options(stream=True, sample_rate=rate, turn_silence=turn_silence)
    ends = np.cumsum([len(chunk) for chunk in Chunker(options).push(samples)])
    assert any(ends % rate), "some chunk ends at a pause"
    chunker, size, given_at = Chunker(options), 130, []
    for start in range(0, len(samples), size):
        given_at += [start] * len(chunker.push(samples[start : start + size]))
    assert given_at == ((ends - 1) // size * size).tolist()
