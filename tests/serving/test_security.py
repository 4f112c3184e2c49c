import http.client
import json
import ssl

import psutil
import pytest
import tritonclient.grpc as grpc
import trustme

from delayed_fusion import RequestError
from delayed_fusion_cli.triton.security import Security
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client, Connection, UnavailableError
from tests.helpers import CLIPS, FILES, TEXTS, errors, run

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
