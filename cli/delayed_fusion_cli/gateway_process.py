"""The gateway beside Triton. It reads clients' files, so a crash in it must not stop the server."""

import logging
import os
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Self

from delayed_fusion.errors import ServerError
from delayed_fusion_cli.engines import SECRET_VARIABLE
from delayed_fusion_cli.triton.security import Security
from delayed_fusion_cli.triton.server import stop_with_parent
from delayed_fusion_gateway.policy import Policy

_EXIT_SECONDS = 5
_log = logging.getLogger("delayed_fusion")


class GatewayProcess:
    """Clients that connect while it starts again wait on `listener`, which stays open."""

    def __init__(
        self, listener: socket.socket, url: str, security: Security, policy: Policy
    ) -> None:
        self._listener = listener
        given = {
            "url": url,
            "listener_fd": listener.fileno(),
            "drain_seconds": 0,  # The server has drained by then.
            "tls_cert": security.certificate,
            "tls_key": security.key,
            **policy.model_dump(),
        }
        self._command = [sys.executable, "-Pm", "delayed_fusion_cli", "gateway"] + [
            f"--{name.replace('_', '-')}={value}"
            for name, values in given.items()
            for value in (values if isinstance(values, list) else [values])
            if value is not None
        ]
        self._secret = {SECRET_VARIABLE: security.secret} if security.secret else {}

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._process as process:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            process.kill()

    def keep_running(self) -> None:
        if (status := self._process.poll()) is not None:
            _log.warning("The gateway exited with status %d, and is started again.", status)
            self.__exit__()
            self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            self._command,
            stdout=subprocess.PIPE,
            env=os.environ | self._secret,
            pass_fds=[self._listener.fileno()],
            start_new_session=True,
            preexec_fn=stop_with_parent(),
        )
        if not (self._process.stdout and self._process.stdout.readline()):
            raise ServerError("the gateway did not start")
