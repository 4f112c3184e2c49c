import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import tritonclient.grpc as grpc
import trustme

from delayed_fusion import RequestError
from delayed_fusion_cli.triton.private_arguments import Private, start_privately
from delayed_fusion_cli.triton.security import Security
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client, Connection, UnavailableError
from tests.helpers import CLIPS, COMMAND, FILES, TEXTS, errors, needs, run

SECRET = "c2VjcmV0/c2Vj+cmV0c2U="


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    (folder / "secret").write_text(f"\ufeff{SECRET}\r\n", newline="")
    return folder


@pytest.fixture(scope="module")
def secure(repository, files):
    security = Security(files / "cert.pem", files / "key.pem", SECRET)
    with Server(repository, security=security) as server:
        yield server


def test_the_command_line_gets_in_with_both(secure, files):
    flags = ["--ca-cert", files / "ca.pem", "--secret-file", files / "secret"]
    assert errors(TEXTS[1], run("transcribe", FILES[1], "--url", secure.url, *flags).stdout) <= 1
    assert SECRET not in "".join(secure.log)


@pytest.mark.parametrize("secret", [None, SECRET[::-1]])
def test_grpc_needs_the_secret(secure, files, secret):
    connection = Connection(secure.url, ca_cert=files / "ca.pem", secret=secret)
    with Client(connection) as client, pytest.raises(RequestError, match="wants a secret"):
        client.transcribe(CLIPS[1])


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "untrusted"])
def test_grpc_needs_a_trusted_certificate(secure, tls):
    with (
        Client(Connection(secure.url, tls, secret=SECRET)) as client,
        pytest.raises(UnavailableError),
    ):
        client.transcribe(CLIPS[1])


def test_http_needs_both_but_for_health(secure, files):
    def ask(method, path, body=None, headers=()):
        context = ssl.create_default_context(cafile=files / "ca.pem")
        connection = http.client.HTTPSConnection(secure.http_url, context=context, timeout=60)
        connection.request(method, path, body and json.dumps(body), dict(headers))
        response = connection.getresponse()
        return response.status, response.read()

    audio = {"name": "AUDIO", "shape": [1, len(CLIPS[1])], "datatype": "FP32"}
    request = {
        "inputs": [{**audio, "data": CLIPS[1].tolist()}],
        "parameters": {"sequence_id": 7, "sequence_start": True, "sequence_end": True},
    }
    assert ask("GET", "/v2/health/ready")[0] == 200
    assert ask("POST", "/v2/models/transcribe/infer", request)[0] == 403
    status, body = ask("POST", "/v2/models/transcribe/infer", request, {"api-key": SECRET})
    outputs = {output["name"]: output["data"][0] for output in json.loads(body)["outputs"]}
    assert (status, errors(TEXTS[1], outputs["TEXT"]) <= 1) == (200, True)

    plain = http.client.HTTPConnection(secure.http_url, timeout=10)
    with pytest.raises((OSError, http.client.HTTPException)):
        plain.request("GET", "/v2/health/ready")
        plain.getresponse()
    sockets = psutil.Process(secure.process.pid).net_connections()
    assert {c.laddr.ip.removeprefix("::ffff:") for c in sockets} == {"127.0.0.1"}


def test_no_client_can_turn_on_verbose_logs(server):
    with pytest.raises(grpc.InferenceServerException, match="restricted"):
        grpc.InferenceServerClient(server.url).update_log_settings({"log_verbose_level": 1})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"secret": ""}, "16 or more"),
        ({"secret": "with a space, and a comma"}, "16 or more"),
        ({"key": "key.pem"}, "together"),
        ({"certificate": FILES[0], "key": FILES[0]}, "in PEM"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(RequestError, match=cause):
        Security(**settings)


def test_no_command_line_shows_the_secret_or_the_admin_key(secure):
    processes = [psutil.Process(secure.process.pid), *secure.children.values()]
    shown = " ".join(word for process in processes for word in process.cmdline())
    assert "--model-repository" in shown
    assert not re.search(f"{re.escape(SECRET)}|api-key|admin-key", shown)


def test_a_private_argument_arrives_through_a_wrapper_and_is_not_shown(tmp_path):
    python = Path(sys.executable).resolve()
    (wrapper := tmp_path / python.name).write_text(f'#!/bin/sh\nexec {python} "$@"\n')
    wrapper.chmod(0o755)
    script = "import sys; print(sys.argv[1:], open('/proc/self/cmdline').read().count('hid' 'den'))"
    command = [str(wrapper), "-c", script, Private("a hidden word"), "b", Private("hidden too")]
    with start_privately(command, dict(os.environ), stdout=subprocess.PIPE) as process:
        assert process.stdout.read() == "['a hidden word', 'b', 'hidden too'] 0\n"


@needs(Path(sys.executable).with_name("perf_analyzer").exists(), "perf_analyzer")
def test_perf_gets_in_and_does_not_show_the_secret(secure, files):
    flags = ["--ca-cert", files / "ca.pem", "--secret-file", files / "secret"]
    command = [*COMMAND, "perf", FILES[1], "--url", secure.url, *flags]
    seen = set()
    with subprocess.Popen([*command, "--concurrency", "1", "--seconds", "4"]) as perf:
        while perf.poll() is None:
            with suppress(psutil.Error):
                seen.update(*(p.cmdline() for p in psutil.Process(perf.pid).children()))
            time.sleep(0.05)
    assert perf.returncode == 0
    assert "--streaming" in seen
    assert SECRET not in " ".join(seen)
