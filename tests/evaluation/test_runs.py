from itertools import islice

import numpy as np
import pytest

from delayed_fusion import AudioError, Options
from delayed_fusion.evaluation.datasets import Utterance, read_dataset
from delayed_fusion.evaluation.encoder_cache import CachedEncoder
from delayed_fusion.evaluation.runs import decode_all
from tests.helpers import CLIPS, FILES, ROOT

GREEDY = Options(fusion="none", beam=1)


def test_a_stopped_run_resumes(recognizer, tmp_path):
    utterances, journal = read_dataset(ROOT / "samples/manifest.jsonl")[1::2], tmp_path / "journal"
    (first,) = islice(decode_all(recognizer, utterances, GREEDY, journal), 1)
    journal.write_bytes(journal.read_bytes() + b'{"text": "half a li')
    utterances[0] = Utterance(tmp_path / "never read again.wav", "", "")
    resumed = list(decode_all(recognizer, utterances, GREEDY, journal))
    assert resumed[0] == first
    assert resumed[1].text.endswith("himself")


def test_an_utterance_that_fails_ends_the_run(recognizer, tmp_path):
    with pytest.raises(AudioError, match=r"m\.jsonl:7: "):
        list(decode_all(recognizer, [Utterance(tmp_path / "gone.wav", "hi", "m.jsonl:7")], GREEDY))


def test_each_window_is_encoded_once(tmp_path):
    calls = []

    def encoder(windows):
        calls.extend(windows)
        return [features * 2 for features in windows]

    first, second = np.ones((3, 2), np.float32), np.zeros((3, 2), np.float32)
    outputs = CachedEncoder(encoder, tmp_path)([first, second, first])
    assert [output.sum() for output in outputs] == [12, 0, 12]
    assert len(calls) == 2


def test_only_an_utterances_own_seconds_are_decoded(recognizer):
    (row,) = decode_all(recognizer, [Utterance(FILES[0], "", "", 0, 3)], GREEDY)
    assert row.stats.audio_seconds == 3
    assert row.text == recognizer.transcribe(CLIPS[0][:48000], GREEDY).text
