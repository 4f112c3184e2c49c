"""What goes wrong in production, on real servers. A good stream's text must survive each."""

import signal
import time

import numpy as np
import psutil
import pytest
import tritonclient.grpc as grpc

from delayed_fusion import ModelError, Options, RequestError
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import BusyError, Client, UnavailableError
from delayed_fusion_export import Recipe, cached_export
from tests.helpers import CLIPS, SMALL_ASR, errors, silence
from tests.serving.helpers import Stream, serve, tensor, wait_until

SLOTS, IDLE = 200, 4
LIVE = Options(latency=6)


@pytest.fixture(scope="module")
def small(repository):
    """A server with small limits: its cache holds barely one sequence of the greatest length."""
    limits = {"max_streams": SLOTS, "max_idle_seconds": IDLE, "max_queue_seconds": 100}
    recipe = Recipe(asr=SMALL_ASR, cache_megabytes=48, search_instances=2, **limits)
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
    assert all(f"limit of {SLOTS} streams" in error for error in refusals)
    assert small.metrics()["live_streams"] == SLOTS
    assert good.send(CLIPS[1][1000:], end=True) == expected

    wait_until(lambda: small.metrics()["live_streams"] == 0)
    assert small.metrics()["streams_evicted_total"] == evicted + SLOTS - 1
    again = start_streams(small.url, SLOTS)
    assert not any(error for _, error in again)
    with Client(small.url) as client, pytest.raises(BusyError, match="limit of"):
        client.transcribe(CLIPS[1])
    for stream, _ in again:
        stream.send(silence(0), end=True)


def test_a_pause_past_the_idle_limit_is_a_clear_error(small):
    def microphone(pause):
        yield silence(2)
        time.sleep(pause)
        yield CLIPS[1]

    # Past our limit, and then past Triton's own too.
    with Client(small.url, timeout=30) as client:
        results = list(
            client.transcribe_many(
                map(microphone, (IDLE + 1, 2 * IDLE + 1)), LIVE.over(Options(stream=True))
            )
        )
    assert all(isinstance(error, RequestError) and "idle past" in str(error) for error in results)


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
    answers = flood.burst(np.array_split(np.concatenate(CLIPS), 50))
    assert "queue is past the limit of 100 s" in str(answers[-1])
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
    updates = list(client.stream(CLIPS[2], Options(latency=6, share_cache=False)))
    added = {name: value - before[name] for name, value in server.metrics().items()}
    stats, words = updates[-1].stats, sum(len(update.words) for update in updates)
    assert added["audio_seconds_total"] == pytest.approx(stats.audio_seconds)
    assert added["llm_calls_total"] == stats.llm_calls > 0
    assert added["llm_tokens_total"] == stats.llm_tokens
    assert added["llm_cache_hits_total"] > 0
    assert added["finalization_delay_seconds_count"] == words
    assert 0.5 < added["finalization_delay_seconds_sum"] / words < 20


def test_an_llm_that_fails_is_an_error_and_never_an_unfused_text(repository, tmp_path, expected):
    broken = tmp_path / "broken"
    broken.mkdir()
    for model in repository.iterdir():
        if model.name != "llm":
            (broken / model.name).symlink_to(model)
    (broken / "llm/1").mkdir(parents=True)
    (broken / "llm/1/model").symlink_to(repository / "llm/1/model")
    (broken / "llm/config.pbtxt").symlink_to(repository / "llm/config.pbtxt")
    (broken / "llm/1/model.py").write_text(
        "class TritonPythonModel:\n    def execute(self, requests):\n        raise MemoryError\n"
    )
    with Server(broken) as server, Client(server.url) as client:
        with pytest.raises(ModelError, match="the LLM failed"):
            client.transcribe(CLIPS[1], Options(fusion="shortest"))
        assert errors(expected, client.transcribe(CLIPS[1], Options(fusion="none")).text) <= 1


def test_a_model_that_is_killed_ends_serve_and_its_streams(repository):
    with serve(repository) as (process, url), Client(url, resume_seconds=1) as client:
        updates = client.stream(CLIPS[0], Options(fusion="shortest"))
        next(updates)
        children = psutil.Process(process.pid).children(recursive=True)
        next(child for child in children if "llm_0_0" in child.cmdline()).kill()
        with pytest.raises(UnavailableError):
            list(updates)
        assert process.wait(timeout=20) == 1
        assert "llm_0_0 has died" in process.stderr.read()


def test_sigterm_lets_a_live_stream_finish_and_refuses_new_ones(repository, recognizer):
    with serve(repository) as (process, url), Client(url, resume_seconds=0) as client:
        updates = client.stream(CLIPS[2], LIVE)
        first = next(updates)
        process.send_signal(signal.SIGTERM)
        assert "Draining" in process.stderr.readline()
        time.sleep(0.5)
        with pytest.raises(BusyError, match="draining"):
            client.transcribe(CLIPS[1])
        text = "".join(update.text for update in [first, *updates])
        assert text == "".join(update.text for update in recognizer.stream(CLIPS[2], LIVE))
        assert process.wait(timeout=20) == 0
        log = process.stderr.read()
    assert "cut off" not in log
    assert "selfish" in text and "selfish" not in log
