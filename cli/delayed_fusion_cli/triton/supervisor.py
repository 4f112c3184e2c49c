"""Watches a running server's health, which Triton does not.

Triton neither restarts a Python model that has died or hung, nor stops saying that it is ready.
"""

import re
import subprocess
import threading
import time
from contextlib import suppress

import psutil

from delayed_fusion.errors import ServerError
from delayed_fusion_backends.board import Board, Health
from delayed_fusion_cli.triton.endpoints import Endpoints

POLL_SECONDS = 0.25
# A stopped process does no work at all, so it is not given the time that slow work may need.
_STOPPED_SECONDS = 2


class Supervisor:
    """Fails readiness while the server drains or hangs, and kills one that is past saving.

    Work that has run for half of `hang_seconds` is a hang, and for the whole a lasting one.
    """

    def __init__(
        self,
        process: "subprocess.Popen[str]",
        relays: dict[str, psutil.Process],
        board: Board,
        endpoints: Endpoints,
        hang_seconds: float,
    ) -> None:
        self.children = model_processes(process) | relays
        self.draining = False
        self.failure: ServerError | None = None
        self._process, self._board, self._endpoints = process, board, endpoints
        self._hang_seconds = hang_seconds
        # When every model's process was last seen to run, and when Triton last answered.
        self._running_at = self._answered_at = time.monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._closed.wait(POLL_SECONDS):
                self._check_alive()
                hung = self._is_hung()
                self._publish(
                    Health.HUNG if hung else Health.DRAINING if self.draining else Health.READY
                )
        except ServerError as failure:
            self.failure = failure
            self._process.kill()  # At once, so that clients move to another replica.

    def _publish(self, health: Health) -> None:
        was_ready = self._board.server["health"] == Health.READY
        self._board.server["health"] = health
        if was_ready != (health == Health.READY):
            self._endpoints.set_ready(not was_ready)

    def _check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            raise ServerError(f"tritonserver exited with status {status}")
        for name, process in self.children.items():
            if has_died(process):
                raise ServerError(f"the process of {name} has died")

    def _is_hung(self) -> bool:
        now = time.monotonic()
        stopped = [n for n, p in self.children.items() if _status(p) == psutil.STATUS_STOPPED]
        self._running_at = self._running_at if stopped else now
        self._answered_at = now if self._endpoints.is_live() else self._answered_at
        if now - self._running_at > self._hang_seconds:
            raise ServerError(f"{stopped[0]} has been stopped for {self._hang_seconds:g} s")
        waited, work = max(self._board.longest_wait(), (now - self._answered_at, "tritonserver"))
        if waited > self._hang_seconds:
            raise ServerError(f"{work} has hung for {self._hang_seconds:g} s")
        return now - self._running_at > _STOPPED_SECONDS or waited > self._hang_seconds / 2


def model_processes(server: "subprocess.Popen[str]") -> dict[str, psutil.Process]:
    return {_instance_name(stub): stub for stub in psutil.Process(server.pid).children()}


def has_died(process: psutil.Process) -> bool:
    return _status(process) == psutil.STATUS_ZOMBIE


def _status(process: psutil.Process) -> str:
    with suppress(psutil.NoSuchProcess):
        return process.status()
    return psutil.STATUS_ZOMBIE


def _instance_name(stub: psutil.Process) -> str:
    """A name such as llm_0_0, from the arguments that Triton gave a model's process."""
    with suppress(psutil.NoSuchProcess, StopIteration):
        return next(word for word in stub.cmdline() if re.fullmatch(r"[a-z_]+(_\d+)+", word))
    return str(stub.pid)
