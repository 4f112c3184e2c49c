import asyncio
import socket

import numpy as np
import pytest

from delayed_fusion import AudioError, Options, RequestError, Transcript
from delayed_fusion_client import AsyncClient, Client, DeadlineError, UnavailableError
from tests.audio.helpers import delayed, together, write
from tests.helpers import CLIPS, FILES, TEXTS, errors


def test_many_files_come_back_in_order_with_errors_in_place(client, tmp_path):
    results = list(client.transcribe_many([FILES[2], tmp_path / "gone.wav", FILES[1]], in_flight=2))
    assert errors(TEXTS[2], results[0].text) <= 1
    assert isinstance(results[1], AudioError)
    assert errors(TEXTS[1], results[2].text) <= 1


def test_alternatives_cross_the_wire(client):
    found = client.transcribe(FILES[0], Options(nbest=3))
    assert found.alternatives[0].text == found.text
    assert len({a.text for a in found.alternatives}) == 3
    assert all(a.llm < 0 and a.acoustic < 0 for a in found.alternatives)


def test_live_updates_are_the_same_through_every_interface(server, client, recognizer):
    async def microphone():
        for piece in np.array_split(CLIPS[2], 50):
            yield piece

    async def listen():
        async with AsyncClient(server.url) as connected:
            return [update async for update in connected.stream(microphone())]

    runs = [asyncio.run(listen()), client.stream(CLIPS[2]), recognizer.stream(CLIPS[2])]
    first, *others = [[(u.text, u.partial) for u in updates] for updates in runs]
    assert others == [first, first]
    assert any(partial for _, partial in first)
    assert errors(TEXTS[2], "".join(text for text, _ in first)) <= 1


def test_a_refusal_is_a_request_error(client):
    with pytest.raises(RequestError, match=r"^the audio holds samples that are NaN"):
        client.transcribe(np.full(100, np.nan, np.float32))


def test_a_server_that_is_down():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{reserved.getsockname()[1]}"
        with Client(url) as client, pytest.raises(UnavailableError, match=url):
            client.transcribe(CLIPS[1])


def test_a_deadline(server):
    with Client(server.url, timeout=0.001) as client, pytest.raises(DeadlineError):
        client.transcribe(CLIPS[0])


def test_a_call_is_the_same_as_in_this_process(client, recognizer, tmp_path):
    call = write(tmp_path / "call.flac", together(CLIPS[1], delayed(CLIPS[3], 1)))
    options = Options(fusion="none")
    expected = recognizer.transcribe(call, options)
    assert {word.channel for word in expected.words} == {0, 1}
    assert client.transcribe(call, options).words == expected.words
    assert Transcript.join(client.updates(call, options)).text == expected.text


def test_each_side_of_a_call_reads_the_other(client, recognizer, tmp_path):
    answer = delayed(CLIPS[3], 11)
    call, options = write(tmp_path / "call.flac", together(CLIPS[1], answer)), Options(nbest=2)
    alone = recognizer.transcribe(answer, options).alternatives[0]
    here, stepwise, there = (
        next(a for a in transcript.alternatives if a.channel == 1)
        for transcript in (
            recognizer.transcribe(call, options),
            Transcript.join(recognizer.updates(call, options)),
            client.transcribe(call, options),
        )
    )
    assert here.text == there.text == alone.text
    assert here.llm > alone.llm + 2  # Both sentences are about one man.
    assert [stepwise.llm, there.llm] == pytest.approx([here.llm] * 2, abs=0.5)
