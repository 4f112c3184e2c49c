"""What goes wrong in production, on real servers. A good stream's text must survive each."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpc

from delayed_fusion import ModelError, Options, Transcript
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import BusyError, Client
from delayed_fusion_export import Recipe, cached_export
from tests.helpers import CLIPS, SMALL_ASR, errors, silence
from tests.serving.helpers import Stream, tensor, wait_until, with_model

SLOTS, IDLE = 200, 4
LIVE = Options(latency=6)


@pytest.fixture(scope="module")
def small(repository):
    """A server with small limits: its cache holds barely one sequence of the greatest length."""
    limits = {"max_streams": SLOTS, "max_idle_seconds": IDLE, "max_queue_seconds": 100}
    processes = {"frontend_instances": 2, "search_instances": 2}
    recipe = Recipe(asr=SMALL_ASR, cache_megabytes=48, **processes, **limits)
    with Server(cached_export(recipe)) as server:
        yield server


@pytest.fixture(scope="module")
def expected(recognizer):
    return recognizer.transcribe(CLIPS[1]).text


def start_streams(url, count):
    """Each stream with the error that its first chunk got, if any."""
    streams, triton = [], grpc.InferenceServerClient(url)
    for _ in range(count):
        try:
            (stream := Stream(triton)).send(silence(0.01))
            streams.append((stream, None))
        except grpc.InferenceServerException as error:
            streams.append((stream, str(error)))
    return streams


def test_twice_as_many_streams_as_slots_and_none_sends_its_end(small, expected):
    evicted = small.metrics()["streams_evicted_total"]
    good = Stream(small.url)
    good.send(CLIPS[1][:1000])
    refusals = [error for _, error in start_streams(small.url, 2 * SLOTS) if error]
    assert len(refusals) == SLOTS + 1
    assert not [error for error in refusals if f"limit of {SLOTS} streams" not in error]
    assert small.metrics()["live_streams"] == SLOTS
    assert good.send(CLIPS[1][1000:], end=True) == expected

    wait_until(lambda: small.metrics()["live_streams"] == 0)
    assert small.metrics()["streams_evicted_total"] == evicted + SLOTS - 1
    again = start_streams(small.url, SLOTS)
    assert not [error for _, error in again if error]
    with Client(small.url, resume_seconds=0) as client, pytest.raises(BusyError, match="limit of"):
        client.transcribe(CLIPS[1])
    for stream, _ in again:
        stream.send(silence(0), end=True)


def test_an_id_that_two_clients_have_used_is_refused_by_every_frontend(small):
    first = Stream(small.url)
    first.send(silence(0.1))
    for others in range(3):  # After an END, the id goes to the frontend that has the fewest.
        with pytest.raises(grpc.InferenceServerException, match="two streams"):
            (again := Stream(small.url, id=first.id)).send(silence(0.1))
        with pytest.raises(grpc.InferenceServerException, match="two streams"):
            again.send(silence(0.1), end=True)
        start_streams(small.url, 1 + others)


def test_a_pause_past_the_idle_limit_is_a_clear_error(small):
    (stream := Stream(small.url)).send(silence(1))
    wait_until(lambda: small.metrics()["live_streams"] == 0)
    with pytest.raises(grpc.InferenceServerException, match="idle past"):
        stream.send(CLIPS[1], end=True)


def test_our_client_keeps_a_muted_stream_and_its_pending_words(small, recognizer):
    def microphone():
        yield CLIPS[2][:48_000]
        time.sleep(2 * IDLE)
        yield CLIPS[2][48_000:]

    evicted = small.metrics()["streams_evicted_total"]
    with Client(small.url, resume_seconds=0) as client:
        found = Transcript.join(client.stream(microphone(), LIVE))
    assert found.words == Transcript.join(recognizer.stream(CLIPS[2], LIVE)).words
    assert small.metrics()["streams_evicted_total"] == evicted


def test_a_full_cache_changes_no_text(small, expected):
    with Client(small.url) as client:
        for number in range(4):
            context = " ".join(str(n) for n in range(100 * number, 100 * number + 100))
            client.transcribe(CLIPS[1], Options(context=context, nbest=2))
        assert client.transcribe(CLIPS[1]).text == expected
    metrics = small.metrics()
    assert metrics["llm_cache_use_ratio"] == 1
    assert metrics["llm_cache_evictions_total"] > 0


def test_a_stream_that_floods_the_queue_is_refused_alone(small, expected):
    flood = Stream(small.url, {"stream": True, "latency": 1, "fusion": "none"})
    first, *rest = np.array_split(np.concatenate(CLIPS), 50)
    flood.send(first)
    errors = queue.Queue()
    for chunk in rest:
        request = flood.request(chunk, end=False)
        flood.triton.async_infer(**request, callback=lambda result, error: errors.put(error))
    assert "queue is past the limit of 100 s" in str([str(errors.get(timeout=60)) for _ in rest])
    assert Stream(small.url).send(CLIPS[1], end=True) == expected


@pytest.mark.parametrize(
    "inputs",
    [
        {"AUDIO": np.zeros((2, 100), np.float32)},
        {"AUDIO": np.zeros((1, 2, 100), np.float32)},
        {"AUDIO": np.zeros((1, 100), np.int16)},
        {"AUDIO": np.zeros((1, 100), np.float32), "OFFSET": np.zeros((1, 2), np.int64)},
        {"AUDIO": np.zeros((1, 100), np.float32), "OPTIONS": np.array([[b"\xff{"]], object)},
        {"AUDIO": np.zeros((1, 100), np.float32), "OPTIONS": np.array([[b" " * 2**21]], object)},
        {"OFFSET": np.zeros((1, 1), np.int64)},
    ],
)
def test_wrong_types_and_shapes_fail_alone(server, expected, inputs):
    good, flags = Stream(server.url), {"sequence_start": True, "sequence_end": True}
    good.send(CLIPS[1][:9000])
    tensors = [tensor(*item) for item in inputs.items()]
    with pytest.raises(grpc.InferenceServerException):
        good.triton.infer(
            "transcribe", tensors, sequence_id=good.id + 1, client_timeout=20, **flags
        )
    assert good.send(CLIPS[1][9000:], end=True) == expected


def test_the_metrics_count_a_live_stream(server, client):
    before = server.metrics()
    updates = list(client.stream(CLIPS[2], Options(latency=6)))
    added = {name: value - before[name] for name, value in server.metrics().items()}
    stats, words = updates[-1].stats, sum(len(update.words) for update in updates)
    assert added["audio_seconds_total"] == pytest.approx(stats.audio_seconds)
    assert added["llm_calls_total"] == stats.llm_calls > 0
    assert added["llm_tokens_total"] == stats.llm_tokens
    assert added["llm_cache_hits_total"] > 0
    assert added["finalization_delay_seconds_count"] == words
    assert 0.5 < added["finalization_delay_seconds_sum"] / words < 20


def test_an_llm_that_fails_is_an_error_and_never_an_unfused_text(repository, tmp_path, expected):
    source = (
        "class TritonPythonModel:\n    def execute(self, requests):\n        raise MemoryError\n"
    )
    with (
        Server(with_model(repository, tmp_path, "llm", source)) as server,
        Client(server.url) as client,
    ):
        with pytest.raises(ModelError, match="'llm' failed"):
            client.transcribe(CLIPS[1], Options(fusion="shortest"))
        assert errors(expected, client.transcribe(CLIPS[1], Options(fusion="none")).text) <= 1


def test_a_request_that_the_llm_rejects_fails_alone(repository, tmp_path, expected):
    """This LLM finds a token that it does not know in every long context."""
    source = """
import time
from dataclasses import replace
from delayed_fusion_backends.llm import LlmModel

class TritonPythonModel(LlmModel):
    def _answer(self, rows):
        time.sleep(0.3)  # So that the streams' next requests share a call.
        rows = [replace(r, context=[-1]) if len(r.context) > 50 else r for r in rows]
        return super()._answer(rows)
"""
    jobs = [{"fusion": "shortest", "context": context} for context in ("", "so " * 60) * 3]
    with (
        Server(with_model(repository, tmp_path, "llm", source)) as server,
        ThreadPoolExecutor(6) as pool,
    ):
        answers = [pool.submit(Stream(server.url, job).send, CLIPS[1], True) for job in jobs]
        assert all(errors(expected, answer.result()) <= 1 for answer in answers[::2])
        assert all("token ids must be" in str(answer.exception()) for answer in answers[1::2])
