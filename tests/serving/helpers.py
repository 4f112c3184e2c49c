"""A stream on stock tritonclient, and `serve` as a process."""

import json
import os
import queue
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import tritonclient.grpc as grpc
from tritonclient.utils import np_to_triton_dtype

from delayed_fusion_export.upgrade import link_upgraded
from tests.helpers import COMMAND, ROOT

ANY_PORTS = ["--grpc-port", "0", "--http-port", "0", "--metrics-port", "0"]


def tensor(name, values):
    return grpc.InferInput(
        name, values.shape, np_to_triton_dtype(values.dtype)
    ).set_data_from_numpy(values)


class Stream:
    def __init__(self, server, options=None, id=None):
        self.triton = grpc.InferenceServerClient(server) if isinstance(server, str) else server
        self.id = id or secrets.randbits(62) + 1
        self.options = options
        self.started = False

    def request(self, chunk, end, offset=None, end_turn=False):
        inputs = [tensor("AUDIO", chunk[None])]
        if self.options and not self.started:
            inputs.append(tensor("OPTIONS", np.array([[json.dumps(self.options)]], object)))
        if offset is not None:
            inputs.append(tensor("OFFSET", np.array([[offset]], np.int64)))
        if end_turn:
            inputs.append(tensor("END_TURN", np.array([[True]])))
        flags = {"sequence_id": self.id, "sequence_start": not self.started, "sequence_end": end}
        self.started = True
        return {"model_name": "transcribe", "inputs": inputs, **flags}

    def send(self, chunk, end=False, offset=None):
        return text_of(self.triton.infer(**self.request(chunk, end, offset), client_timeout=100))

    def burst(self, chunks):
        """Send all the chunks without waiting. Returns each one's text or error."""
        answers = queue.Queue()
        self.triton.start_stream(lambda result, error: answers.put(error or text_of(result)))
        for chunk in chunks:
            self.triton.async_stream_infer(**self.request(chunk, end=chunk is chunks[-1]))
        found = [answers.get(timeout=100) for _ in chunks]
        self.triton.stop_stream()
        return found

    def send_all(self, samples, size):
        starts = range(0, len(samples), size)
        return "".join(self.send(samples[i : i + size], end=i == starts[-1]) for i in starts)


def text_of(result):
    return result.as_numpy("TEXT").item().decode()


@contextmanager
def serve(repository, *flags, **settings):
    """The process, and its gRPC address."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*COMMAND, "serve", repository, *ANY_PORTS, *flags], **pipes, **settings
    ) as process:
        try:
            process.ready = process.stdout.readline()
            yield process, re.match(r"Ready: gRPC on (\S+),", process.ready)[1]
        finally:
            process.terminate()


NGINX = shutil.which("nginx", path=f"{sys.prefix}/bin:{os.environ['PATH']}:/usr/sbin")


@contextmanager
def balancer(replicas):
    """The address of a real nginx, with the config that we ship."""
    with TemporaryDirectory() as folder, _nginx(Path(folder), replicas) as url:
        yield url


@contextmanager
def _nginx(folder, replicas):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    config = (ROOT / "deploy/nginx.conf").read_text()
    for old, new in {
        "replica-1:8001": replicas[0].url,
        "replica-2:8001": replicas[1].url,
        "listen 8001": "listen {}:{}".format(*address),
        "/tmp/": f"{folder}/",
    }.items():
        assert old in config
        config = config.replace(old, new)
    (folder / "nginx.conf").write_text(config)

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(address)

    command = [NGINX, "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off;"]
    with subprocess.Popen(command) as nginx:
        try:
            wait_until(listens)
            yield "{}:{}".format(*address)
        finally:
            nginx.terminate()


def with_model(repository, folder, name, source):
    """The repository, with other code for one of its Python models."""
    link_upgraded(repository, folder)
    (folder / name / "1/model.py").unlink()
    (folder / name / "1/model.py").write_text(source)
    return folder


def instance(pid, name):
    """The process of a model's instance, among the descendants of a process."""
    return next(p for p in psutil.Process(pid).children(recursive=True) if name in p.cmdline())


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
