"""Who gets in, the limits, and what clients that leave and servers that go cost."""

import asyncio
import json
import os
import socket
import ssl
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlsplit

import httpx2
import numpy as np
import openai as errors_of
import psutil
import pytest
import trustme
from starlette.requests import Request
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as open_socket

from delayed_fusion_cli.engines import SECRET_VARIABLE
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_gateway import form
from delayed_fusion_gateway.errors import ApiError
from tests.audio.helpers import write
from tests.gateway.helpers import append, connect, gateway, pcm, pieces, sdk, until
from tests.helpers import CLIPS, FILES, SMALL_ASR, TEXTS, errors, run, silence
from tests.serving.helpers import serve, wait_until

SECRET = "c2VjcmV0/c2Vj+cmV0c2U="
UPLOAD = "/v1/audio/transcriptions"
FRIEND = "https://friend.example"


def realtime(url, **settings):
    return open_socket(f"{url.replace('http', 'ws', 1)}/v1/realtime", **settings)


def handshake_status(url, **settings):
    try:
        with realtime(url, **settings):
            return 101
    except InvalidStatus as refusal:
        assert json.loads(refusal.response.body)["error"]["message"]
        return refusal.response.status_code


@contextmanager
def upload_begun(url, data, length=None, stream=False):
    """It has been sent whole, unless `length` promises more."""
    request = httpx2.Request("POST", url, data={"stream": stream}, files={"file": data})
    headers = {**request.headers, "content-length": str(length or len(request.read()))}
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request("POST", UPLOAD, request.read()[: length and -100], headers)
        yield connection


def nameless_files(process):
    count = 0
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(OSError):
            count += link.readlink().name.endswith("(deleted)")
    return count


@pytest.fixture(scope="module")
def small(server):
    limits = "--max-connections", 2, "--max-upload-megabytes", 1
    with gateway(server.url, *limits, "--allow-origin", f"{FRIEND.upper()}/") as running:
        yield running


def test_it_listens_on_loopback_and_has_no_torch(api):
    process = psutil.Process(api.process.pid)
    listening = [c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert set(listening) == {"127.0.0.1"}
    heavy = "torch", "onnxruntime", "numba", "scipy"
    assert not [m.path for m in process.memory_maps() if any(f"/{n}/" in m.path for n in heavy)]


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1", FRIEND])
def test_other_pages_are_refused(api, origin):
    answer = httpx2.post(api.url + UPLOAD, files={"file": b"a"}, headers={"Origin": origin})
    assert (answer.status_code, handshake_status(api.url, origin=origin)) == (403, 403)
    assert "access-control-allow-origin" not in answer.headers


def test_a_name_that_merely_points_here_is_another_page(api):
    headers = {"Host": "other.example"}
    assert httpx2.get(f"{api.url}/v1/models", headers=headers).status_code == 200
    headers["Origin"] = "http://other.example"
    assert httpx2.post(api.url + UPLOAD, headers=headers).status_code == 403
    assert handshake_status(api.url, origin=api.url) == 101


def test_the_operator_can_allow_a_page(small):
    asking = {"Origin": FRIEND, "Access-Control-Request-Method": "POST"}
    for answer in (
        httpx2.options(small.url + UPLOAD, headers=asking),
        httpx2.get(f"{small.url}/v1/models", headers=asking),
    ):
        assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (200, FRIEND)
    assert handshake_status(small.url, origin=FRIEND) == 101
    assert handshake_status(small.url, origin="https://other.example") == 403


def test_a_large_upload_is_refused_before_it_is_read(small):
    with upload_begun(small.url, b"a" * 1000, length=2**30) as connection:
        assert connection.getresponse().status == 413
    request = httpx2.Request("POST", small.url, files={"file": bytes(2**21)})
    kind = {"content-type": request.headers["content-type"]}
    unstated = httpx2.post(small.url + UPLOAD, content=iter([request.read()]), headers=kind)
    assert "limit of 1 MiB" in unstated.json()["error"]["message"]


def test_a_large_message_ends_only_its_own_connection(small):
    with realtime(small.url) as other, realtime(small.url) as sender:
        with pytest.raises(ConnectionClosed) as closed:
            sender.send(" " * (2**24 + 1))
            list(sender)
        assert not closed.value.rcvd or closed.value.rcvd.code == 1009
        assert other.ping().wait(10)


def test_at_the_limit_a_client_is_told_to_retry_and_an_idle_one_gives_way(small):
    with realtime(small.url) as idlest, realtime(small.url), sdk(small.url) as client:
        with pytest.raises(errors_of.RateLimitError) as refusal:
            client.audio.transcriptions.create(model="any", file=FILES[1])
        assert refusal.value.response.headers["retry-after"] == "2"
        assert handshake_status(small.url) == 429
        wait_until(lambda: handshake_status(small.url) == 101)
        assert "gave way" in [idlest.recv(5), idlest.recv(5)][1]


@pytest.mark.parametrize("moment", ["sending", "waiting", "streaming"])
def test_a_client_that_leaves_stops_its_work_and_leaves_no_file(api, server, tmp_path, moment):
    data = write(tmp_path / "long.wav", np.tile(CLIPS[0], 85)).read_bytes()
    files, before = nameless_files(api.process), server.metrics()["audio_seconds_total"]
    with upload_begun(api.url, data, 2**30 * (moment == "sending") or None, moment == "streaming"):
        wait_until(lambda: nameless_files(api.process) > files)
        wait_until(lambda: moment == "sending" or server.metrics()["live_streams"])
    wait_until(lambda: nameless_files(api.process) == files)
    wait_until(lambda: not server.metrics()["live_streams"])
    assert server.metrics()["audio_seconds_total"] - before < 300


def test_the_log_holds_no_text_or_name(api, openai, tmp_path):
    file = write(tmp_path / "private.mkv", silence(1), CLIPS[1])
    assert openai.audio.transcriptions.create(model="any", file=file, prompt="private").text
    assert api.log() == ""


def test_with_no_server_it_says_so_and_not_where():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with gateway(f"127.0.0.1:{unused.getsockname()[1]}") as api:
            answer = httpx2.post(api.url + UPLOAD, files={"file": FILES[1].read_bytes()})
            assert (answer.status_code, handshake_status(api.url)) == (503, 503)
            assert httpx2.get(f"{api.url}/health").status_code == 503
            assert "127.0.0.1" not in answer.text
            assert "cannot reach a server at 127.0.0.1" in api.log()


def test_a_signal_lets_a_session_finish(server):
    with gateway(server.url, "--drain-seconds", 30) as api, sdk(api.url) as client:
        with connect(client) as connection:
            append(connection, (data := pcm(CLIPS[1]))[:60_000])
            api.process.terminate()
            time.sleep(1)
            with pytest.raises(errors_of.APIConnectionError):
                client.models.list()
            append(connection, data[60_000:])
            connection.input_audio_buffer.commit()
            assert errors(TEXTS[1], until(connection, "completed")[-1].transcript) <= 1
        assert api.process.wait(20) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gateway"], "--url"),
        (["gateway", "--url", "127.0.0.1:1", "--allow-origin", "app.example"], "SCHEME://HOST"),
        (["serve", "--max-connections", "5"], "needs --api-port"),
    ],
)
def test_a_wrong_flag_is_named(arguments, cause):
    assert cause in run(*arguments).stderr


def test_serve_runs_it_beside_triton_with_tls_and_the_secret(tmp_path):
    """The certificate is for no name of this machine's, and the server takes one stream."""
    authority = trustme.CA()
    issued = authority.issue_cert("speech.example")
    issued.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    authority.configure_trust(trust := ssl.create_default_context())
    trust.check_hostname = False
    repository = cached_export(Recipe(asr=SMALL_ASR, max_streams=1))
    flags = "--api-port", "0", "--tls-cert", pem, "--tls-key", pem
    with serve(repository, *flags, env=os.environ | {SECRET_VARIABLE: SECRET}) as (process, _):
        url, http = process.ready.split()[-1], httpx2.Client(verify=trust, timeout=60)
        assert url.startswith("https://127.0.0.1:")
        assert [http.get(url + path).status_code for path in ("/", "/health")] == [200, 200]
        with pytest.raises(errors_of.AuthenticationError):
            sdk(url, api_key=SECRET[::-1], http_client=http).models.list()
        assert handshake_status(url, ssl=trust) == 401

        def transcribe():
            create = sdk(url, api_key=SECRET, http_client=http).audio.transcriptions.create
            return create(model="any", file=FILES[1]).text

        as_a_browser = ["realtime", f"openai-insecure-api-key.{quote(SECRET, safe='')}"]
        with realtime(url, ssl=trust, subprotocols=as_a_browser) as live:
            for audio in pieces(pcm(CLIPS[1])):
                live.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
            next(message for message in live if "speech_started" in message)
            with pytest.raises(errors_of.RateLimitError, match="limit of 1 streams"):
                transcribe()
        assert errors(TEXTS[1], transcribe()) <= 1

        children = psutil.Process(process.pid).children
        (first,) = (child for child in children() if "gateway" in child.cmdline())
        assert SECRET not in "".join(first.cmdline())
        first.kill()
        wait_until(lambda: not first.is_running())
        assert errors(TEXTS[1], transcribe()) <= 1
        started = children()
        process.terminate()
        assert process.wait(60) == 0
        assert not any(child.is_running() for child in started)


def test_a_body_that_trickles_is_given_up(monkeypatch):
    async def trickle():
        await asyncio.sleep(0.02)
        return {"type": "http.request", "body": b"a", "more_body": True}

    async def read():
        async for _ in form.body_of(Request({"type": "http", "headers": []}, trickle), 500):
            pass

    monkeypatch.setattr(form, "STALL_SECONDS", 0.2)
    with pytest.raises(ApiError, match="stalled"):
        asyncio.run(read())
