"""A `tritonserver` process, from its start to the last trace of it."""

import ctypes
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import psutil

from delayed_fusion.errors import ModelError, ServerError
from delayed_fusion.repository.deployment import DEFAULT_HANG_SECONDS
from delayed_fusion.repository.layout import ENGINE, PYTHON_ENCODER_CONFIG
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_backends.board import Board, Health
from delayed_fusion_cli.triton import grpc_relay
from delayed_fusion_cli.triton.endpoints import (
    LOOPBACK,
    READINESS_MODEL,
    Address,
    Endpoints,
    add_readiness_model,
)
from delayed_fusion_cli.triton.installation import Installation, find_triton
from delayed_fusion_cli.triton.private_arguments import start_privately
from delayed_fusion_cli.triton.security import Security, tls_relay
from delayed_fusion_cli.triton.supervisor import Supervisor, has_died, model_processes
from delayed_fusion_export.tensorrt_engine import cached_engine
from delayed_fusion_export.upgrade import link_upgraded

_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 3
_POLL_SECONDS = 0.1
# What Triton logs when its readiness is turned.
_READINESS_NOISE = re.compile(f"'{READINESS_MODEL}'|Failed to set config modification time")


def stop_with_parent() -> Callable[[], object]:
    """What a child runs first, so that it stops even if we are killed outright."""
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGTERM)


class Server:
    """Entering it waits until every model is loaded and warm. A port of 0 picks a free one.

    Triton is given links to the repository's files, so it writes nothing there. With `has_gateway`,
    `local_url` takes gRPC with no TLS, as the certificate need not be for a local name.
    """

    def __init__(
        self,
        repository: Path,
        host: str = LOOPBACK,
        grpc_port: int = 0,
        http_port: int = 0,
        metrics_port: int = 0,
        security: Security | None = None,
        hang_seconds: float = DEFAULT_HANG_SECONDS,
        find_triton: Callable[[Path], Installation] = find_triton,
        has_gateway: bool = False,
    ) -> None:
        deployment = Manifest.read(repository).deployment
        self._backend, self._relays = deployment.backend, deployment.frontend_instances
        self._repository = repository.resolve()
        self._security = security or Security()
        self._hang_seconds, self._find_triton = hang_seconds, find_triton
        ports = {"grpc": grpc_port, "http": http_port, "metrics": metrics_port}
        self._endpoints = Endpoints(host, ports, self._security)
        public = self._endpoints.public.values()
        self.url, self.http_url, self.metrics_url = (f"{host}:{port}" for host, port in public)
        self.local_url = self.url.replace("0.0.0.0", LOOPBACK)
        self._needs_local_socket = has_gateway and bool(self._security.certificate)
        self.log: deque[str] = deque(maxlen=200)
        self._shared_memory_prefix = f"delayed_fusion_{secrets.token_hex(6)}_"
        self._echo = False

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self._endpoints.release)
            scratch = Path(cleanup.enter_context(TemporaryDirectory()))
            triton = self._find_triton(scratch)
            inner_grpc = None
            if triton.needs_grpc_relay or self._needs_local_socket:
                # Sockets in a private folder, whose path must be short.
                private = cleanup.enter_context(TemporaryDirectory(dir="/tmp"))
                inner_grpc = f"unix:{private}/grpc", 1
                if self._needs_local_socket:
                    self.local_url = f"unix:{private}/local"
            command = self._command(triton, scratch / "repository", inner_grpc)
            self._start(command, triton.environment)
            cleanup.callback(self._stop)
            self._await_ready()
            relays = self._relay_grpc(inner_grpc, cleanup) if inner_grpc else {}
            self._supervisor = Supervisor(
                self.process, relays, self._board, self._endpoints, self._hang_seconds
            )
            cleanup.callback(self._supervisor.close)
            self.children = self._supervisor.children
            if self._security.certificate:
                public, inner = self._endpoints.public["http"], self._endpoints.triton["http"]
                listener = cleanup.enter_context(socket.create_server(public))
                cleanup.enter_context(tls_relay(listener, self._security.context(), inner[1]))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def watch(self, meanwhile: Callable[[], object] | None = None) -> None:
        """Pass on the server's warnings for as long as it is whole. That ends in an error."""
        self._echo = True
        while True:
            self._pause()
            if meanwhile:
                meanwhile()

    def drain(self, seconds: float) -> bool:
        """Refuse new streams, and say whether the active ones ended within `seconds`."""
        self._supervisor.draining, deadline = True, time.monotonic() + seconds
        quiet = 0
        while quiet < 2:  # Twice in a row, so that an answer on its way out is not cut off.
            if time.monotonic() > deadline:
                return False
            self._pause()
            admits = self._board.server["health"] == Health.READY
            quiet = 0 if admits or self._board.active().any() else quiet + 1
        return True

    def metrics(self) -> dict[str, float]:
        """Our own, by their names without the prefix."""
        return self._endpoints.metrics()

    def _pause(self) -> None:
        time.sleep(_POLL_SECONDS)
        if self._supervisor.failure:
            raise self._supervisor.failure

    def _command(self, triton: Installation, links: Path, inner_grpc: Address | None) -> list[str]:
        if self._backend == "tensorrt" and not triton.has("tensorrt"):
            raise ModelError(f"{triton.binary} has no tensorrt backend: use NVIDIA's image")
        # Links also keep out a path with a space, which Triton puts in a shell command unquoted.
        link_upgraded(self._repository, links)
        if self._backend == "tensorrt":
            (links / ENGINE).unlink(missing_ok=True)  # It may have been built for another GPU.
            (links / ENGINE).symlink_to(cached_engine(self._repository))
        models = sorted(config.parent.name for config in links.glob("*/config.pbtxt"))
        add_readiness_model(links)
        command = [
            str(triton.binary),
            f"--model-repository={links}",
            "--model-control-mode=explicit",
            *(f"--load-model={model}" for model in models),
            f"--backend-directory={triton.backends}",
            f"--backend-config=python,shm-region-prefix-name={self._shared_memory_prefix}",
            "--disable-auto-complete-config",
            f"--exit-timeout-secs={_EXIT_SECONDS}",
            "--log-info=false",
            *self._security.triton_flags(),
            *(grpc_relay.TRITON_FLAGS if inner_grpc else self._security.grpc_tls_flags()),
            *self._endpoints.triton_flags(inner_grpc),
        ]
        if self._backend != "tensorrt" and not triton.has("onnxruntime"):
            command.append(f"--model-config-name={PYTHON_ENCODER_CONFIG}")
        return command

    def _start(self, command: list[str], environment: dict[str, str]) -> None:
        self.process = start_privately(
            command,
            environment,
            stop_with_parent(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._board = Board(self.process.pid)
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _relay_grpc(self, inner: Address, cleanup: ExitStack) -> dict[str, psutil.Process]:
        """One relay for each frontend. The kernel deals the clients' connections out to them."""
        tls = [file and str(file) for file in (self._security.certificate, self._security.key)]
        arguments, relays = [self.url, "{}:{}".format(*inner), *tls, self._relays > 1], {}
        for number in range(self._relays):
            local = self.local_url if self._needs_local_socket and not number else None
            command = [sys.executable, "-Pm", grpc_relay.__name__, json.dumps([*arguments, local])]
            relay = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
            relays[f"grpc_relay_{number}"] = cleanup.enter_context(relay)
            cleanup.callback(relay.kill)
        if not all(relay.stdout and relay.stdout.readline() for relay in relays.values()):
            raise ServerError(f"cannot serve gRPC on {self.url}")
        return {name: psutil.Process(relay.pid) for name, relay in relays.items()}

    def _await_ready(self) -> None:
        while self.process.poll() is None and not self._has_lost_a_model():
            if self._endpoints.is_ready():
                if self._board.server["calibrated"]:
                    return
                self._endpoints.wake_search()
            time.sleep(_POLL_SECONDS)
        self.process.kill()
        self._reader.join(timeout=2)
        # A model's failure says the most, up to where its traceback begins.
        log = "".join(self.log).strip()
        failure = re.search(r"failed to load '.*?(?=\\n|\"?$)", log, re.MULTILINE)
        unindented = re.findall(r"^\S.*", log, re.MULTILINE)  # Not a line of a traceback.
        cause = failure[0] if failure else "".join(unindented[-1:])
        error = ServerError(f"tritonserver did not start: {cause}")
        error.add_note(f"Triton's log:\n{log}")
        raise error

    def _has_lost_a_model(self) -> bool:
        """Triton gives up by itself on a model that dies as it loads, but not on a loaded one."""
        return self._endpoints.is_live() and any(
            map(has_died, model_processes(self.process).values())
        )

    def _read_log(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                if not _READINESS_NOISE.search(line):
                    self.log.append(line)
                    if self._echo:
                        sys.stderr.write(line)

    def _stop(self) -> None:
        self._echo = False
        try:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout=3 * _EXIT_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self._board.remove()
            for region in Path("/dev/shm").glob(f"{self._shared_memory_prefix}*"):
                region.unlink(missing_ok=True)
