import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.helpers import COMMAND, FILES, TEXTS, errors, run
from tests.serving.helpers import ANY_PORTS


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_serve_listens_on_loopback_and_leaves_nothing_behind(repository, stop):
    regions = set(Path("/dev/shm").iterdir())
    command = [*COMMAND, "serve", repository, *ANY_PORTS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as serve:
        try:
            url = re.match(r"Ready: gRPC on (\S+),", serve.stdout.readline())[1]
            children = psutil.Process(serve.pid).children(recursive=True)
            listeners = [
                c.laddr.ip for p in children for c in p.net_connections() if c.status == "LISTEN"
            ]
            assert [ip.removeprefix("::ffff:") for ip in listeners] == ["127.0.0.1"] * 3
            assert errors(TEXTS[1], run("transcribe", FILES[1], "--url", url).stdout) <= 1
            assert set(Path("/dev/shm").iterdir()) > regions
        finally:
            serve.send_signal(stop)
    assert serve.returncode == (-stop if stop == signal.SIGKILL else 0)
    _, alive = psutil.wait_procs(children, timeout=20)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    assert set(Path("/dev/shm").iterdir()) == regions


def test_a_port_in_use_is_one_line(repository):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run("serve", repository, *ANY_PORTS, "--grpc-port", taken.getsockname()[1])
    assert done.returncode == 1
    assert re.fullmatch(r".*--grpc-port.*already in use\n", done.stderr)


def test_a_model_that_does_not_load_is_named_after_tritons_log(repository, tmp_path):
    shutil.copytree(repository, tmp_path / "broken", ignore=shutil.ignore_patterns("*.data"))
    done = run("serve", tmp_path / "broken", *ANY_PORTS)
    assert done.returncode == 1
    *log, cause = done.stderr.splitlines()
    assert re.fullmatch(r".*did not start.*cannot load.*", cause)
    assert any("failed to load" in line and "onnx_session.py" in line for line in log)


def test_a_missing_gpu_is_named_before_anything_is_exported(tmp_path):
    settings = {"CUDA_VISIBLE_DEVICES": "", "DELAYED_FUSION_CACHE": str(tmp_path)}
    done = run("serve", "--device", "cuda", *ANY_PORTS, env=os.environ | settings)
    assert done.returncode == 1
    assert re.fullmatch(r".*--device cuda cannot work here: .+\n", done.stderr)
    assert not any(tmp_path.iterdir())
