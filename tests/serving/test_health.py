"""Draining, and models that die or hang: what `serve`, the health checks and a client then do."""

import signal
from http.client import HTTPConnection

import numpy as np
import pytest
import tritonclient.grpc as grpc

from delayed_fusion import Options, Transcript
from delayed_fusion.errors import ServerError
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import BusyError, Client, UnavailableError
from tests.helpers import CLIPS, errors, needs, silence
from tests.serving.helpers import NGINX, Stream, balancer, instance, serve, wait_until, with_model

LIVE = Options(latency=6)
STUCK_LLM = """
import time

class TritonPythonModel:
    def execute(self, requests):
        time.sleep(600)
"""


def is_ready(url):
    return grpc.InferenceServerClient(url).is_server_ready()


def http_status(server, path):
    (connection := HTTPConnection(server.http_url, timeout=10)).request("GET", path)
    return connection.getresponse().status


def test_a_model_that_is_killed_ends_serve_and_its_streams(repository):
    with serve(repository) as (process, url), Client(url, resume_seconds=1) as client:
        updates = client.stream(CLIPS[0], Options(fusion="shortest"))
        next(updates)
        instance(process.pid, "llm_0_0").kill()
        with pytest.raises(UnavailableError):
            list(updates)
        assert process.wait(timeout=20) == 1
        assert "llm_0_0 has died" in process.stderr.read()


def test_sigterm_lets_a_live_stream_finish_and_refuses_new_ones(repository, recognizer):
    with serve(repository) as (process, url), Client(url, resume_seconds=0) as client:
        updates = client.stream(CLIPS[2], LIVE)
        first = next(updates)
        assert is_ready(url)
        process.send_signal(signal.SIGTERM)
        assert any("Draining" in line for line in process.stderr)
        wait_until(lambda: not is_ready(url))
        with pytest.raises(BusyError, match="draining"):
            client.transcribe(CLIPS[1])
        text = "".join(update.text for update in [first, *updates])
        assert text == "".join(update.text for update in recognizer.stream(CLIPS[2], LIVE))
        assert process.wait(timeout=20) == 0
        log = process.stderr.read()
    assert "cut off" not in log
    assert "selfish" in text and "selfish" not in log


def test_cancelled_and_failed_chunks_hold_up_no_drain(repository):
    with Server(repository) as server:
        for end in (False, True):
            stream = Stream(server.url)
            stream.send(silence(1))
            with pytest.raises(grpc.InferenceServerException, match="Deadline"):
                request = stream.request(np.concatenate(CLIPS * 2), end)
                stream.triton.infer(**request, client_timeout=0.2)
        for options in ({"beem": 1}, {"hotwords": ["東京"]}):
            with pytest.raises(grpc.InferenceServerException):
                Stream(server.url, options).send(CLIPS[1])
        assert server.drain(8)  # Less than it takes for a stream to count as quiet.


@needs(NGINX, "nginx")
def test_readiness_follows_a_stopped_encoder_and_its_client_moves_on(
    repository, server, recognizer
):
    with Server(repository) as hanging, balancer([hanging, server]) as url, Client(url) as client:
        updates = client.stream(CLIPS[2], LIVE)
        heard = [next(updates)]
        assert hanging.metrics()["live_streams"] == 1
        (encoder := instance(hanging.process.pid, "encoder_0_0")).suspend()
        wait_until(lambda: not is_ready(hanging.url))
        assert http_status(hanging, "/v2/health/ready") != 200
        wait_until(lambda: hanging.metrics()["ready"] == 0)
        with pytest.raises(grpc.InferenceServerException, match="has hung"):
            Stream(hanging.url).send(CLIPS[1])
        encoder.resume()
        wait_until(lambda: is_ready(hanging.url))
        encoder.suspend()
        heard += updates
        encoder.kill()
    assert errors(recognizer.transcribe(CLIPS[2]).text, Transcript.join(heard).text) <= 1


def test_serve_exits_when_a_model_stays_stopped(repository):
    with serve(repository, "--hang-seconds", "3") as (process, _):
        instance(process.pid, "encoder_0_0").suspend()
        assert process.wait(timeout=30) == 1
        assert "encoder_0_0 has been stopped for 3 s" in process.stderr.read()


def test_a_model_that_runs_and_never_answers_is_a_hang(repository, tmp_path):
    stuck = with_model(repository, tmp_path, "llm", STUCK_LLM)
    with Server(stuck, hang_seconds=8) as server, Client(server.url, resume_seconds=0) as client:
        with pytest.raises(UnavailableError, match="has hung"):
            client.transcribe(CLIPS[1], Options(fusion="shortest"))
        wait_until(lambda: not is_ready(server.url))
        with pytest.raises(ServerError, match="a call to llm has hung for 8 s"):
            server.watch()
