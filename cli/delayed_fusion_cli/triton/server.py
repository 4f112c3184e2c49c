"""A `tritonserver` process, from its start to the last trace of it."""

import ctypes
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
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from tritonclient.grpc import InferenceServerClient, InferenceServerException

from delayed_fusion.errors import ServerError
from delayed_fusion.repository import PYTHON_ENCODER_CONFIG, Manifest
from delayed_fusion.wire import MODEL
from delayed_fusion_cli.triton.installation import find_triton

_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 3


class Server:
    """Entering it waits until the ensemble is ready. A port of 0 picks a free one."""

    def __init__(
        self,
        repository: Path,
        host: str = "127.0.0.1",
        grpc_port: int = 0,
        http_port: int = 0,
        metrics_port: int = 0,
    ) -> None:
        Manifest.read(repository)
        self._repository = repository.resolve()
        self._host = host
        with ExitStack() as held:
            wanted = {"grpc": grpc_port, "http": http_port, "metrics": metrics_port}
            self._ports = {name: _claim(held, host, port, name) for name, port in wanted.items()}
        self.url, self.http_url, self.metrics_url = (
            f"{host}:{port}" for port in self._ports.values()
        )
        self.shared_memory_prefix = f"delayed_fusion_{secrets.token_hex(6)}_"
        self._log: deque[str] = deque(maxlen=200)
        self._echo = False

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            scratch = Path(cleanup.enter_context(TemporaryDirectory()))
            triton = find_triton(scratch)
            # Triton puts this path in a shell command with no quotes, and hangs on a space.
            (repository := scratch / "repository").symlink_to(self._repository)
            command = [
                str(triton.binary),
                f"--model-repository={repository}",
                f"--backend-directory={triton.backends}",
                f"--backend-config=python,shm-region-prefix-name={self.shared_memory_prefix}",
                "--disable-auto-complete-config",
                f"--exit-timeout-secs={_EXIT_SECONDS}",
                "--log-info=false",
            ]
            for name, port in self._ports.items():
                command += [f"--{name}-address={self._host}", f"--{name}-port={port}"]
            if not triton.has_onnxruntime:
                command.append(f"--model-config-name={PYTHON_ENCODER_CONFIG}")
            prctl = ctypes.CDLL(None).prctl
            self.process = subprocess.Popen(
                command,
                env=triton.environment,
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
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def watch(self) -> None:
        """Pass on the server's warnings for as long as it runs. Its end is an error."""
        self._echo = True
        raise ServerError(f"tritonserver exited with status {self.process.wait()}")

    def _await_ready(self) -> None:
        while self.process.poll() is None:
            # A new channel each time, because one that has failed backs off for seconds.
            with (
                suppress(InferenceServerException, OSError),
                InferenceServerClient(self.url) as client,
            ):
                if client.is_model_ready(MODEL, client_timeout=5):
                    for port in self._ports.values():  # HTTP and metrics start after gRPC.
                        socket.create_connection((self._host, port), timeout=5).close()
                    return
            time.sleep(0.1)
        self._reader.join(timeout=2)
        # A model's failure says the most, up to where its traceback begins.
        log = "".join(self._log).strip()
        failure = re.search(r"failed to load '.*?(?=\\n|\"?$)", log, re.MULTILINE)
        cause = failure[0] if failure else log.rpartition("\n")[2]
        raise ServerError(f"tritonserver did not start: {cause}")

    def _read_log(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self._log.append(line)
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


def _claim(held: ExitStack, host: str, port: int, purpose: str) -> int:
    """Triton would find a port taken only after it had loaded every model."""
    try:
        listener = held.enter_context(socket.create_server((host, port)))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise ServerError(f"cannot listen on {host}:{port} (--{purpose}-port): {cause}") from None
    return int(listener.getsockname()[1])
