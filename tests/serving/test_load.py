"""Floods, heavy requests and overload, on real servers.

The models are tiny, and the encoder is made to take a set time for each second of a window. So
the server's capacity is the same on every machine, and times are in units of that work.
"""

import queue
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import tritonclient.grpc as grpc

from delayed_fusion import Options
from delayed_fusion.audio.chunking import chunks
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import BusyError, Client
from delayed_fusion_export import cached_export
from tests.audio.helpers import together, write
from tests.helpers import CLIPS, silence
from tests.serving.helpers import Stream, wait_until, with_model

SPEECH = np.concatenate(CLIPS * 7)
LIVE = Options(stream=True, fusion="none")
HEAVIEST = {"beam": 256, "margin": 100, "nbest": 64, "fusion": "shallow"}
# Each of the encoder's two workers takes this long for a second. A live window has up to 8.3 s.
COST = 0.06
FILE_WINDOW_WORK, CAPACITY = 25 * COST, round(2 / (7.5 * COST))
SLOW_ENCODER = """
import pathlib, time
from delayed_fusion_backends.encoder import EncoderModel

class TritonPythonModel(EncoderModel):
    def _run(self, features, lengths, reply):
        time.sleep(lengths.item() / 16000 * float(pathlib.Path({cost!r}).read_text()))
        super()._run(features, lengths, reply)
"""


@pytest.fixture(scope="module")
def cost_file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("cost") / "cost").write_text(str(COST))
    return path


@pytest.fixture(scope="module")
def running(tiny_recipe, tiny_cache, cost_file, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELAYED_FUSION_CACHE", str(tiny_cache))
        repository = cached_export(tiny_recipe, Options(beam=2, margin=1))
    source = SLOW_ENCODER.format(cost=str(cost_file))
    with Server(
        with_model(repository, tmp_path_factory.mktemp("slow"), "encoder", source)
    ) as server:
        yield server


@pytest.fixture
def server(running):
    wait_until(lambda: is_idle(running) and not running.metrics()["live_lag_ratio"])
    return running


def is_idle(server):
    metrics = server.metrics()
    return metrics["chunks_received_total"] == metrics["chunks_answered_total"]


def listen(url, seconds):
    """At real time: how long after its audio each answer came, and the error that ended it."""
    lags, due = [], time.monotonic()
    with Client(url, resume_seconds=0) as client, client.session(LIVE) as session:
        try:
            for chunk, last in chunks(SPEECH[: seconds * 16000], LIVE):
                due += len(chunk) / 16000
                time.sleep(max(0, due - time.monotonic()))
                session.send(chunk, last)
                lags.append(time.monotonic() - due)
        except BusyError as error:
            return lags, error
    return lags, None


@contextmanager
def in_flight(url, samples, options, count=1):
    """Requests that are still unanswered when the block ends, and are then cancelled."""
    triton, answers = grpc.InferenceServerClient(url), []
    calls = [
        triton.async_infer(
            **Stream(triton, options).request(samples, end=True),
            callback=lambda result, error: answers.append(error),
        )
        for _ in range(count)
    ]
    try:
        yield
        assert len(answers) < count, answers
    finally:
        for call in calls:
            call.cancel()


def flood(url, count, options):
    """Streams that send START and no more. Returns each one's error, or None."""
    triton, answers = grpc.InferenceServerClient(url), queue.Queue()
    triton.start_stream(lambda result, error: answers.put(error))
    for _ in range(count):
        triton.async_stream_infer(**Stream(triton, options).request(silence(0.01), end=False))
    found = [answers.get(timeout=60) for _ in range(count)]
    triton.stop_stream()
    return found


@pytest.mark.parametrize(
    ("seconds", "options", "count"),
    [(120, {"fusion": "none"}, 4), (120, {"fusion": "none", "stream": True}, 1), (15, HEAVIEST, 2)],
    ids=["long files", "a long live chunk", "the heaviest search"],
)
def test_a_live_chunk_waits_for_no_more_than_two_windows(server, seconds, options, count):
    with in_flight(server.url, SPEECH[: seconds * 16000], options, count):
        lags, error = listen(server.url, 7)
    assert not error
    assert max(lags) < 2 * FILE_WINDOW_WORK
    assert np.median(lags) < FILE_WINDOW_WORK / 2


def test_a_file_gets_its_turns_beside_the_heaviest_search(server):
    with in_flight(server.url, SPEECH[: 15 * 16000], HEAVIEST), Client(server.url, 15) as client:
        assert client.transcribe(CLIPS[2], Options(fusion="shallow")).stats.llm_calls > 3


@pytest.mark.parametrize("options", [HEAVIEST, {"fusion": "none"}], ids=["search", "encoder"])
def test_work_stops_when_its_client_has_gone(server, options):
    windows, stream = server.metrics()["windows_total"], Stream(server.url, options)
    with pytest.raises(grpc.InferenceServerException, match="Deadline"):
        # As a live chunk it is 120 windows, and takes the encoder alone half a minute.
        stream.options = {**options, "stream": options is not HEAVIEST}
        stream.triton.infer(**stream.request(SPEECH[: 120 * 16000], end=True), client_timeout=1)
    wait_until(lambda: is_idle(server), 10)
    time.sleep(2 * FILE_WINDOW_WORK)  # For what the two models had in hand.
    before = server.metrics()
    time.sleep(1)
    assert server.metrics() == before
    assert before["windows_total"] < windows + 40


def test_at_twice_its_capacity_the_server_refuses_some_and_keeps_up_with_the_rest(server):
    with ThreadPoolExecutor(2 * CAPACITY) as pool:
        results = list(pool.map(listen, [server.url] * 2 * CAPACITY, [12] * 2 * CAPACITY))
    admitted = [lags for lags, error in results if not error]
    assert CAPACITY / 2 <= len(admitted) <= CAPACITY
    assert not any(lags for lags, error in results if error)  # None was dropped half way.
    assert max(map(max, admitted)) < LIVE.latency / 2


def test_a_server_that_slows_down_sheds_its_newest_live_stream(server, cost_file):
    with ThreadPoolExecutor(3) as pool:
        listeners = []
        for _ in range(3):
            listeners.append(pool.submit(listen, server.url, 15))
            time.sleep(0.4)
        wait_until(lambda: server.metrics()["live_streams"] == 3)
        cost_file.write_text(str(2.5 * COST))
        lags, error = listeners[-1].result()
        cost_file.write_text(str(COST))
    assert lags and "no longer keep up" in str(error)
    assert not listeners[0].result()[1]


def test_many_live_files_wait_for_each_other_and_are_not_refused(server):
    with Client(server.url) as client:
        results = list(client.transcribe_many([CLIPS[1]] * 2 * CAPACITY, LIVE))
    assert len({result.text for result in results}) == 1


def test_many_live_calls_do_not_each_get_one_side_in_and_wait_for_the_other(server, tmp_path):
    call = write(tmp_path / "call.flac", together(CLIPS[1], CLIPS[3]))
    with Client(server.url) as client:
        results = list(client.transcribe_many([call] * (CAPACITY + 1), LIVE))
    assert len({result.text for result in results}) == 1


def test_failed_streams_hold_nothing_that_others_need(server):
    before = server.metrics()["streams_failed_total"]
    assert all("unknown option" in str(error) for error in flood(server.url, 4200, {"beem": 1}))
    assert server.metrics()["streams_failed_total"] == before + 4200
    # These fail later, in the search.
    assert all(flood(server.url, 1100, {"hotwords": ["東京"]}))
    with Client(server.url, timeout=15, resume_seconds=0) as client:
        assert client.transcribe(CLIPS[1]).text


def test_more_failed_streams_than_triton_has_places_hold_up_nobody(
    tiny_recipe, tiny_cache, monkeypatch
):
    """With a limit of 4 streams, Triton has 68 places."""
    monkeypatch.setenv("DELAYED_FUSION_CACHE", str(tiny_cache))
    recipe = tiny_recipe.model_copy(update={"max_streams": 4, "llm": "none"})
    with Server(cached_export(recipe)) as small, Client(small.url, 15, resume_seconds=0) as client:
        assert all(flood(small.url, 150, {"beem": 1}))
        for _ in range(100):  # The search has seen this id, and the next stream with it has not.
            first = Stream(small.url, {"hotwords": ["東京"]})
            for stream in (first, Stream(first.triton, {"beem": 1}, first.id)):
                with pytest.raises(grpc.InferenceServerException, match="RequestError"):
                    stream.send(silence(0.01))
        assert client.transcribe(CLIPS[1]).text


def test_abandoned_streams_give_way_to_a_new_one(server):
    assert not any(flood(server.url, 1024, None))
    assert "limit of 1024 streams" in str(*flood(server.url, 1, None))
    with Client(server.url, timeout=15, resume_seconds=15) as client:
        assert client.transcribe(CLIPS[1]).text
    assert server.metrics()["live_streams"] == 1023


@pytest.mark.parametrize("ids", [8, 2**62], ids=["shared ids", "own ids"])
def test_deadlines_that_fall_as_the_answers_come_do_not_crash_the_server(running, ids):
    """They race in Triton's handler of plain calls, and fail steps that our models never see."""

    def misbehave(seed):
        draw, triton, deadline = random.Random(seed), grpc.InferenceServerClient(running.url), 0.02
        for _ in range(60):
            stream = Stream(triton, {"fusion": "none"}, id=draw.randint(1, ids))
            for end in (False, True):
                request = stream.request(SPEECH[:800], end, end_turn=True)
                try:
                    triton.infer(**request, client_timeout=deadline * draw.uniform(0.5, 1.5))
                    deadline *= 0.9
                except grpc.InferenceServerException as error:
                    deadline *= 1.1 if "Deadline" in str(error) else 0.9

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(misbehave, range(6)))
    with Client(running.url, timeout=15, resume_seconds=15) as client:
        assert client.transcribe(CLIPS[1]).text
