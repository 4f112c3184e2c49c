"""A `tritonserver` process, from its start to the last trace of it."""

import ctypes
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import psutil
from prometheus_client.parser import text_string_to_metric_families

from delayed_fusion.errors import ModelError, ServerError
from delayed_fusion.repository import ENGINE, PYTHON_ENCODER_CONFIG, Manifest
from delayed_fusion.wire import DRAIN_FILE_VARIABLE, METRIC_PREFIX
from delayed_fusion_cli.triton.installation import Installation, find_triton
from delayed_fusion_cli.triton.security import Security, tls_relay
from delayed_fusion_export.tensorrt_engine import cached_engine

_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 3
_POLL_SECONDS = 0.1
_LOOPBACK = "127.0.0.1"
Address = tuple[str, int]


class Server:
    """Entering it waits until every model is loaded and warm. A port of 0 picks a free one."""

    def __init__(
        self,
        repository: Path,
        host: str = _LOOPBACK,
        grpc_port: int = 0,
        http_port: int = 0,
        metrics_port: int = 0,
        security: Security | None = None,
    ) -> None:
        self._manifest = Manifest.read(repository)
        self._repository = repository.resolve()
        self._security = security or Security()
        with ExitStack() as held:
            wanted = {"grpc": grpc_port, "http": http_port, "metrics": metrics_port}
            self._public = {name: _claim(held, (host, port), name) for name, port in wanted.items()}
            self._triton = dict(self._public)
            if self._security.certificate:
                self._triton["http"] = _claim(held, (_LOOPBACK, 0), "http")
        self.url, self.http_url, self.metrics_url = (f"{h}:{p}" for h, p in self._public.values())
        self.shared_memory_prefix = f"delayed_fusion_{secrets.token_hex(6)}_"
        self.log: deque[str] = deque(maxlen=200)
        self._echo = False

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            scratch = Path(cleanup.enter_context(TemporaryDirectory()))
            triton = find_triton(scratch)
            self._drain_file = scratch / "draining"
            prctl = ctypes.CDLL(None).prctl
            self.process = subprocess.Popen(
                self._command(triton, scratch / "repository"),
                env={**triton.environment, DRAIN_FILE_VARIABLE: str(self._drain_file)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
                # If we are killed outright, the server still stops.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
            cleanup.callback(self._stop)
            self._reader = threading.Thread(target=self._read_log, daemon=True)
            self._reader.start()
            self._await_ready()
            self.models = {_model_name(p): p for p in psutil.Process(self.process.pid).children()}
            if self._security.certificate:
                listener = cleanup.enter_context(socket.create_server(self._public["http"]))
                context = self._security.context()
                cleanup.enter_context(tls_relay(listener, context, self._triton["http"][1]))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def watch(self) -> None:
        """Pass on the server's warnings for as long as it is whole. That ends in an error."""
        self._echo = True
        while True:
            self._check_alive()
            time.sleep(_POLL_SECONDS)

    def drain(self, seconds: float) -> bool:
        """Refuse new streams, and say whether the live ones ended within `seconds`."""
        self._drain_file.touch()
        deadline, quiet = time.monotonic() + seconds, 0
        while quiet < 2:  # Twice in a row, because the metrics are not read at one instant.
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
            self._check_alive()
            now = self.metrics()
            waiting = now["chunks_received_total"] - now["chunks_answered_total"]
            quiet = 0 if now["live_streams"] or waiting > 0 else quiet + 1
        return True

    def metrics(self) -> dict[str, float]:
        """Our own, by their names without the prefix."""
        return {
            sample.name.removeprefix(METRIC_PREFIX): sample.value
            for family in text_string_to_metric_families(self._get("metrics", "/metrics"))
            for sample in family.samples
            if sample.name.startswith(METRIC_PREFIX)
        }

    def _command(self, triton: Installation, link: Path) -> list[str]:
        # Triton puts the repository's path in a shell command with no quotes, and hangs on a space.
        if self._manifest.deployment.backend == "tensorrt":
            if not triton.has("tensorrt"):
                raise ModelError(f"{triton.binary} has no tensorrt backend: use NVIDIA's image")
            shutil.copytree(self._repository, link, copy_function=os.symlink)
            (link / ENGINE).unlink(missing_ok=True)  # It may have been built for another GPU.
            (link / ENGINE).symlink_to(cached_engine(self._repository))
        else:
            link.symlink_to(self._repository)
        command = [
            str(triton.binary),
            f"--model-repository={link}",
            f"--backend-directory={triton.backends}",
            f"--backend-config=python,shm-region-prefix-name={self.shared_memory_prefix}",
            "--disable-auto-complete-config",
            f"--exit-timeout-secs={_EXIT_SECONDS}",
            "--log-info=false",
            *self._security.triton_flags(),
        ]
        for name, (host, port) in self._triton.items():
            command += [f"--{name}-address={host}", f"--{name}-port={port}"]
        if not triton.has(self._manifest.deployment.backend):
            command.append(f"--model-config-name={PYTHON_ENCODER_CONFIG}")
        return command

    def _await_ready(self) -> None:
        while self.process.poll() is None:
            with suppress(HTTPException, OSError):
                self._get("http", "/v2/health/ready")
                self._get("metrics", "/metrics")  # The last of the three to listen.
                return
            time.sleep(_POLL_SECONDS)
        self._reader.join(timeout=2)
        # A model's failure says the most, up to where its traceback begins.
        log = "".join(self.log).strip()
        failure = re.search(r"failed to load '.*?(?=\\n|\"?$)", log, re.MULTILINE)
        cause = failure[0] if failure else log.rpartition("\n")[2]
        raise ServerError(f"tritonserver did not start: {cause}")

    def _check_alive(self) -> None:
        """Triton neither restarts a Python model that has died, nor stops saying it is ready."""
        if (status := self.process.poll()) is not None:
            raise ServerError(f"tritonserver exited with status {status}")
        for name, process in self.models.items():
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    continue
            self.process.kill()  # At once, so that clients move to another replica.
            raise ServerError(f"the process of the model {name} has died")

    def _get(self, endpoint: str, path: str) -> str:
        host, port = self._triton[endpoint]
        with closing(HTTPConnection(_LOOPBACK if host == "0.0.0.0" else host, port, 5)) as http:
            http.request("GET", path)
            if (response := http.getresponse()).status != 200:
                raise HTTPException(response.status)
            return response.read().decode()

    def _read_log(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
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
            for region in Path("/dev/shm").glob(f"{self.shared_memory_prefix}*"):
                region.unlink(missing_ok=True)


def _model_name(stub: psutil.Process) -> str:
    """The instance's name, such as llm_0_0, from the arguments that Triton gave its process."""
    return next(
        (word for word in stub.cmdline() if re.fullmatch(r"[a-z_]+(_\d+)+", word)), str(stub.pid)
    )


def _claim(held: ExitStack, address: Address, purpose: str) -> Address:
    """Triton would find a port taken only after it had loaded every model."""
    try:
        listener = held.enter_context(socket.create_server(address))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        where = f"{address[0]}:{address[1]} (--{purpose}-port)"
        raise ServerError(f"cannot listen on {where}: {cause}") from None
    return address[0], listener.getsockname()[1]
