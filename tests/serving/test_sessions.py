"""One session and its turns, in this process and on a server, blocking and with asyncio."""

import asyncio
import json
import threading

import numpy as np
import pytest

from delayed_fusion import AudioError, Options, Recognizer, RequestError
from delayed_fusion_client import AsyncClient, Client
from tests.helpers import CLIPS, TEXTS, errors, silence
from tests.serving.helpers import Stream, tensor, wait_until

LIVE = Options(stream=True, latency=6, punctuate=True)


@pytest.fixture(params=["recognizer", "client"])
def engine(request):
    return request.getfixturevalue(request.param)


def test_a_client_ends_a_turn_and_goes_on(server, client, recognizer):
    steps = [(CLIPS[1], False, True), (silence(0), False, True), (CLIPS[3], True, False)]

    async def with_asyncio():
        async with AsyncClient(server.url) as connected, connected.session(LIVE) as session:
            return [await session.send(*step) for step in steps]

    def blocking(engine):
        with engine.session(LIVE) as session:
            return [session.send(*step) for step in steps]

    runs = [asyncio.run(with_asyncio()), blocking(client), blocking(recognizer)]
    first, *others = [[(u.text, u.partial, u.end_of_turn) for u in run] for run in runs]
    assert others == [first, first]
    (one, *ends), empty, (two, *_) = first
    assert one.startswith("He was") and one.endswith("man.")
    assert (tuple(ends), empty) == (("", True), ("", "", True))
    assert two.startswith(" He might") and two.endswith("himself.")


def test_a_stock_client_ends_a_turn(server):
    stream = Stream(server.url)
    request = stream.request(CLIPS[1], end=False)
    request["inputs"].append(tensor("END_TURN", np.ones((1, 1), bool)))
    result = json.loads(stream.triton.infer(**request).as_numpy("RESULT").item())
    assert result["end_of_turn"]
    assert errors(TEXTS[1], " ".join(word["word"] for word in result["words"])) <= 1
    assert errors(TEXTS[3], stream.send(CLIPS[3], end=True)) <= 1


@pytest.mark.parametrize(("turn_silence", "rate"), [(0.5, 16_000), (1.2, 48_000)])
def test_a_pause_ends_a_turn_promptly_with_its_text_final(client, turn_silence, rate):
    samples = np.concatenate([CLIPS[1], silence(2), CLIPS[3], silence(2)])
    samples += np.random.default_rng(0).normal(0, CLIPS[1].std() / 30, len(samples)).astype("f4")
    options = Options(turn_silence=turn_silence, sample_rate=rate).over(LIVE)
    words, turns = [], []
    for update in client.stream(np.repeat(samples, rate // 16_000), options):
        words += update.words
        if update.end_of_turn:
            assert not update.partial
            assert 0 <= update.stats.audio_seconds - words[-1].end - turn_silence <= 0.3
            turns.append(words[-1].word)
    assert turns == ["man.", "himself."]


def test_a_session_takes_nothing_after_its_end_or_an_error(engine):
    for chunk, error in ((silence(1), None), ([0.0], AudioError), (silence(121), RequestError)):
        with engine.session() as session:
            if error:
                with pytest.raises(error):
                    session.send(chunk)
            else:
                session.send(chunk, last=True)
            with pytest.raises(RequestError, match="has ended"):
                session.send(silence(1))


def test_closing_frees_the_server_and_every_thread(server, repository):
    threads, streams = set(threading.enumerate()), server.metrics()["live_streams"]
    with Client(server.url) as client, Recognizer(repository) as recognizer:
        recognizer.transcribe(CLIPS[1])
        client.session().send(CLIPS[1])
        assert server.metrics()["live_streams"] == streams + 1
    assert server.metrics()["live_streams"] <= streams
    wait_until(lambda: set(threading.enumerate()) <= threads)
