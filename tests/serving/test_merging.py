"""How much of a file the client sends at a time, by a clock that the test moves."""

from types import SimpleNamespace

import numpy as np
import pytest

from delayed_fusion import AudioError, Options
from delayed_fusion.audio.recording import Recording
from delayed_fusion.options import MAX_CHUNK_SECONDS
from delayed_fusion_client import merging

RAMP = np.arange(600 * 16000, dtype=np.float32)


def sent(chunks, answer_seconds, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(merging, "time", clock)
    for chunk in merging.merged(chunks):
        yield chunk
        clock.now += answer_seconds


@pytest.mark.parametrize(("answer_seconds", "longest"), [(0.1, 110), (5, 10)])
def test_requests_grow_only_while_answers_are_quick(answer_seconds, longest, monkeypatch):
    chunks = list(sent(Recording(Options()).chunks(RAMP), answer_seconds, monkeypatch))
    assert (
        max(len(chunk.samples) for chunk in chunks) == longest * 16000 < MAX_CHUNK_SECONDS * 16000
    )
    assert np.array_equal(np.concatenate([chunk.samples for chunk in chunks]), RAMP)
    assert [chunk.last for chunk in chunks].index(True) == len(chunks) - 1


def test_the_audio_before_an_error_is_still_sent(monkeypatch):
    def damaged():
        yield from list(Recording(Options()).chunks(RAMP))[:5]
        raise AudioError("cut off")

    chunks = []
    with pytest.raises(AudioError):
        chunks.extend(sent(damaged(), 0.1, monkeypatch))
    assert sum(len(chunk.samples) for chunk in chunks) == 50 * 16000
