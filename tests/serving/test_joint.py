"""Joint CTC/attention decoding, with real models on a real server."""

from itertools import pairwise

import numpy as np
import pytest

from delayed_fusion import Options, Recognizer, RequestError, Transcript
from delayed_fusion_cli.triton.server import Server
from tests.export.helpers import checked_configs
from tests.helpers import CLIPS, TEXTS, errors, silence
from tests.serving.helpers import Stream

LONG = np.concatenate([*CLIPS, silence(35), *CLIPS[::-1], *CLIPS])
LONG_TEXT = " ".join([*TEXTS, *TEXTS[::-1], *TEXTS])


@pytest.fixture(scope="module")
def server(joint_repository):
    with Server(joint_repository) as running:
        yield running


def test_the_configs_match_the_graphs(joint_repository):
    assert checked_configs(joint_repository)["attention_encoder"].output[0].name == "MEMORY"


def test_the_server_gives_the_words_of_this_process(client, joint_repository):
    options = Options(fusion="none", nbest=3)
    expected = Recognizer(joint_repository).transcribe_many(CLIPS, options)
    for found, local in zip(client.transcribe_many(CLIPS, options), expected, strict=True):
        assert (found.words, found.alternatives) == (local.words, local.alternatives)
        assert found.alternatives[0].text == found.text


@pytest.mark.parametrize("fusion", ["adaptive", "shortest", "interval", "rescore", "shallow"])
def test_every_schedule(client, fusion):
    found = client.transcribe(CLIPS[2], Options(fusion=fusion, nbest=2))
    assert errors(TEXTS[2], found.text) <= 2
    assert found.stats.llm_calls


def test_a_long_recording_loses_and_repeats_nothing(client, server):
    found = client.transcribe(LONG)
    assert all(a.start < a.end <= b.start for a, b in pairwise(found.words))
    assert found.words[-1].end == pytest.approx(len(LONG) / 16000, abs=1)
    at_once = Stream(server.url).send(LONG, end=True)
    for text in (found.text, at_once):
        assert errors(LONG_TEXT, text) <= 0.12 * len(LONG_TEXT.split())


def test_chunks_sent_without_waiting_stay_in_order(server):
    samples = np.concatenate([CLIPS[1], silence(4), CLIPS[3]])
    answers = Stream(server.url).burst(np.array_split(samples, 60))
    assert errors(f"{TEXTS[1]} {TEXTS[3]}", "".join(answers)) <= 3


def test_a_live_stream_shows_partial_text_and_final_words_early(client):
    updates = list(client.stream(np.concatenate(CLIPS[1:]), Options(latency=2)))
    assert updates[2].partial.startswith("he was")
    assert sum(bool(update.words) for update in updates[:-1]) >= 2
    assert not updates[-1].partial
    assert errors(" ".join(TEXTS[1:]), Transcript.join(updates).text) <= 5


def test_punctuation_is_the_attention_decoder_s(client):
    found = client.transcribe(CLIPS[3], Options(punctuate=True, fusion="none"))
    assert found.text.startswith("He might")
    assert found.text.endswith("himself.")
    assert not found.stats.llm_calls


def test_a_refusal_names_the_option(client):
    with pytest.raises(RequestError, match="'hotwords'"):
        client.transcribe(CLIPS[1], Options(hotwords=["Dashwood"]))
