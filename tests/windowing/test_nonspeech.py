import numpy as np
import pytest

from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.windowing.nonspeech import without_nonspeech
from tests.helpers import CLIPS
from tests.windowing.test_windows import FRAME, SPEC

NOISE = np.random.default_rng(0).normal(size=len(CLIPS[1])).astype(np.float32)
BURST = NOISE * np.roll(np.exp(-np.arange(len(NOISE), dtype=np.float32) / 2000), 16000)


def labels_kept(samples, confidence):
    """The model writes one word, at one second."""
    probabilities = np.full((len(samples) // FRAME, len(SPEC.labels)), 1e-9, np.float32)
    probabilities[:, 0] = 1
    probabilities[13] = (1 - confidence) / (len(SPEC.labels) - 1)
    probabilities[13, 1] = confidence
    return np.count_nonzero(without_nonspeech(Frames.of(np.log(probabilities)), samples, SPEC).best)


@pytest.mark.parametrize("gain", [1e-4, 1, 32768])
@pytest.mark.parametrize("confidence", [0.3, 0.8])
def test_a_doubted_word_stays_on_speech_and_goes_on_noise(confidence, gain):
    assert labels_kept(gain * CLIPS[1], confidence) == 1
    assert labels_kept(gain * BURST, confidence) == 0


def test_a_sure_word_stays_whatever_the_detector_hears():
    assert labels_kept(BURST, 0.99) == 1
