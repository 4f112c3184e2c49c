"""The Realtime WebSocket, through OpenAI's SDK, on a real server."""

import asyncio
import json
import os
import signal

import numpy as np
import pytest
from websockets.sync.client import connect as open_socket

from delayed_fusion import Options, Transcript
from delayed_fusion_cli.triton.server import Server
from tests.audio.helpers import write
from tests.gateway.helpers import (
    TRANSCRIPTION,
    TWO_TURNS,
    append,
    async_sdk,
    connect,
    gateway,
    of,
    pcm,
    pieces,
    sdk,
    session,
    until,
)
from tests.helpers import CLIPS, TEXTS, errors, needs
from tests.serving.helpers import NGINX, balancer, wait_until


@pytest.fixture
def connection(openai):
    with connect(openai) as opened:
        assert opened.recv().type == "session.created"
        yield opened


def configure(connection, **given):
    connection.session.update(session=session(**given))
    return until(connection, "session.updated")[-1].session.audio.input


def say(connection, data, size=2400):
    append(connection, data, size)
    connection.input_audio_buffer.commit()
    return until(connection, "completed")


def words_in(events):
    return [(w["word"], w["start"]) for delta in of(events, "delta") for w in delta.words]


def test_the_server_detects_turns_and_gives_the_words_of_grpc(connection, client):
    append(connection, pcm(TWO_TURNS))
    events = until(connection, "completed", 2)
    connection.close()
    options = Options(sample_rate=24_000, turn_silence=0.5)
    words = Transcript.join(client.stream([pcm(TWO_TURNS)], options)).words
    assert words_in(events) == [(word.word, word.start) for word in words]
    assert len({event.event_id for event in events}) == len(events)

    first, second = of(events, "committed")
    assert (first.previous_item_id, second.previous_item_id) == (None, first.item_id)
    for item, text in ((first, TEXTS[1]), (second, TEXTS[3])):
        started, *deltas, stopped, committed, completed = (
            event for event in events if event.item_id == item.item_id
        )
        assert committed is item
        assert "".join(delta.delta for delta in deltas) == completed.transcript
        assert errors(text, completed.transcript) <= 1
        assert 0.2 < deltas[0].words[0]["start"] - started.audio_start_ms / 1000 < 0.8
        assert 0.2 < stopped.audio_end_ms / 1000 - deltas[-1].words[-1]["end"] < 0.51


def test_the_async_sdk_commits_two_turns(api):
    async def main():
        async with async_sdk(api.url) as client, connect(client) as connection:
            await connection.session.update(session=session(turn_detection=None))
            for clip in (CLIPS[1], CLIPS[3]):
                for audio in pieces(pcm(clip), 4801):  # Samples are cut in two.
                    await connection.input_audio_buffer.append(audio=audio)
                await connection.input_audio_buffer.commit()
            events = []
            while len(of(events, "completed")) < 2:
                events.append(await connection.recv())
            return events

    events = asyncio.run(main())
    assert not of(events, "speech_started")
    completed = of(events, "completed")
    assert errors([TEXTS[1], TEXTS[3]], [event.transcript for event in completed]) <= 2
    assert [event.usage.seconds for event in completed] == pytest.approx([2.99, 3.29], abs=0.01)


@pytest.mark.parametrize(("format_", "law"), [("audio/pcmu", "mulaw"), ("audio/pcma", "alaw")])
def test_g711(connection, tmp_path, format_, law):
    data = write(tmp_path / "a", CLIPS[1], codec=f"pcm_{law}", rate=8000, format=law).read_bytes()
    assert configure(connection, format={"type": format_}).format.type == format_
    assert errors(TEXTS[1], say(connection, data, 160)[-1].transcript) <= 2


def test_cleared_audio_gives_no_text_and_still_counts_as_time(connection):
    configure(connection, turn_detection=None)
    append(connection, pcm(CLIPS[3][:32_000]))
    connection.input_audio_buffer.clear()
    until(connection, "cleared")
    events = say(connection, pcm(CLIPS[1]), size=10**6)
    assert errors(TEXTS[1], events[-1].transcript) <= 1
    assert 2.1 < words_in(events)[0][1] < 2.5


def test_new_keywords_in_mid_word_lose_nothing_and_count_from_the_next_turn(connection):
    configure(connection, turn_detection=None, transcription={"model": "any", "language": "en"})
    append(connection, (data := pcm(CLIPS[1]))[:80_000])
    assert (
        configure(connection, transcription={"keywords": ["Ill-Disposed"]}).turn_detection is None
    )
    assert errors(TEXTS[1], say(connection, data[80_000:])[-1].transcript) <= 1
    assert "Ill-Disposed" in say(connection, data)[-1].transcript


def test_a_client_that_falls_silent_gets_its_words_and_holds_no_stream(connection, server):
    append(connection, pcm(CLIPS[1][:-3000]))
    assert errors(TEXTS[1], until(connection, "completed")[-1].transcript) <= 1
    wait_until(lambda: server.metrics()["live_streams"] == 0)


def update(**given):
    return {"type": "session.update", "session": session(**given)}


BAD_EVENTS = [
    ("{", "JSON object"),
    ("[]", "JSON object"),
    ('{"type": "\\ud800"}', "JSON object"),
    (b"\0\1", "JSON object"),
    (json.dumps([0] * 10**6), "limit of 1 MiB"),
    ({"type": "response.create"}, "response.create"),
    ({"type": "input_audio_buffer.append"}, "base64"),
    ({"type": "input_audio_buffer.append", "audio": "é!"}, "base64"),
    ({"type": "input_audio_buffer.commit"}, "no audio"),
    ({"type": "session.update"}, "'session'"),
    ({"type": "session.update", "session": {"type": "realtime"}}, "session.type"),
    (update(format={"type": "audio/opus"}), "format.type"),
    (update(turn_detection={"type": "semantic_vad"}), "turn_detection.type"),
    (update(noise_reduction={"type": "far_field"}), "noise_reduction"),
    (update(transcription={"language": "fr"}), "lacks 'fr'"),
    (update(transcription={"keywords": ["東京"]}), "東京"),
    (update(transcription={"sample_rate": 8000}), "sample_rate"),
    (update(transcription={"beam": [1]}), "beam"),
]


def test_a_bad_event_is_named_and_costs_the_session_nothing(api):
    with open_socket(f"{api.url.replace('http', 'ws')}/v1/realtime") as socket:
        socket.recv()
        for number, (event, cause) in enumerate(BAD_EVENTS):
            event_id = f"e{number}" if isinstance(event, dict) else None
            socket.send(json.dumps({**event, "event_id": event_id}) if event_id else event)
            error = json.loads(socket.recv(30))["error"]
            assert cause in error["message"]
            assert error["event_id"] == event_id
        (audio,) = pieces(pcm(CLIPS[1]), 10**6)
        socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
        socket.send(json.dumps({"type": "input_audio_buffer.commit"}))
        done = next(e for e in map(json.loads, socket) if e["type"] == f"{TRANSCRIPTION}.completed")
    assert errors(TEXTS[1], done["transcript"]) <= 1


@needs(NGINX, "nginx")
def test_a_replica_killed_in_mid_session_loses_no_word(repository, server, recognizer):
    data = pcm(np.concatenate([CLIPS[1], CLIPS[2], CLIPS[3]]))
    options = Options(sample_rate=24_000, latency=5)
    whole = Transcript.join(recognizer.stream([data], options))
    with (
        Server(repository) as doomed,
        balancer([doomed, server]) as url,
        gateway(url) as api,
        sdk(api.url) as client,
    ):
        for _ in range(4):  # Until the balancer's turn gives the stream to that replica.
            with connect(client) as connection:
                configure(connection, turn_detection=None, transcription={"delay": "high"})
                append(connection, data[:340_000])
                events = until(connection, "delta")
                if doomed.metrics()["live_streams"]:
                    os.killpg(doomed.process.pid, signal.SIGKILL)
                    events += say(connection, data[340_000:])
                    break
    found = words_in(events)
    assert errors(whole.text, events[-1].transcript) <= 1
    assert [start for _, start in found] == pytest.approx([w.start for w in whole.words], abs=0.15)
