"""Gives a program arguments that `ps` does not show.

Triton and perf_analyzer take secrets only as arguments, which every user of a machine can read.
But `ps` shows the bytes that the arguments first occupied, and a program follows the pointers in
`argv`. So it is started with placeholders, and with the true values in its environment, which
only its owner can read. Before its first instruction, the pointers are moved to those values.
"""

import ctypes
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from delayed_fusion.errors import ServerError

_TRACE_ME, _CONTINUE, _DETACH = 0, 7, 17
_VARIABLE = "DELAYED_FUSION_ARGUMENT_{}"
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)


class Private(str):
    """An argument that must not be seen."""


def start_privately(
    command: Sequence[str],
    env: dict[str, str],
    before_exec: Callable[[], object] = lambda: None,
    **settings: Any,
) -> "subprocess.Popen[str]":
    """As `Popen`. A wrapper script must `exec` a program of its own name."""
    if not any(isinstance(argument, Private) for argument in command):
        return subprocess.Popen(command, env=env, preexec_fn=before_exec, text=True, **settings)
    shown, hidden = list(command), {}
    for index, argument in enumerate(command):
        if isinstance(argument, Private):
            shown[index] = f"(private-{secrets.token_hex(4)})"
            hidden[shown[index]] = _VARIABLE.format(index), argument
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p

    def stop_at_exec() -> None:
        before_exec()
        if ptrace(_TRACE_ME, 0, None, None):
            raise PermissionError

    name, env = Path(command[0]).resolve().name, env | dict(hidden.values())
    refusal = ServerError(f"cannot hide {name}'s secrets from `ps`: that needs ptrace on a child")
    try:
        process = subprocess.Popen(shown, env=env, preexec_fn=stop_at_exec, text=True, **settings)
    except subprocess.SubprocessError:
        raise refusal from None
    try:
        while (stop := _next_stop(process.pid)) != signal.SIGTRAP or _program(process.pid) != name:
            ptrace(_CONTINUE, process.pid, None, 0 if stop == signal.SIGTRAP else stop)
        for placeholder, (variable, _) in hidden.items():
            _redirect(process.pid, placeholder.encode(), variable.encode())
        ptrace(_DETACH, process.pid, None, None)
    except (OSError, ValueError):
        with process:
            process.kill()
        raise refusal from None
    return process


def _next_stop(pid: int) -> int:
    """The signal with which a traced child next stops. An `exec` gives SIGTRAP."""
    _, status = os.waitpid(pid, 0)
    if not os.WIFSTOPPED(status):
        raise ChildProcessError
    return os.WSTOPSIG(status)


def _program(pid: int) -> str:
    return Path(f"/proc/{pid}/exe").readlink().name


def _redirect(pid: int, placeholder: bytes, variable: bytes) -> None:
    """Point the argument that is `placeholder` at the value of an environment variable."""
    maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
    (line,) = (line for line in maps if line.endswith("[stack]"))
    low, high = (int(address, 16) for address in line.split()[0].split("-"))
    with Path(f"/proc/{pid}/mem").open("r+b", buffering=0) as memory:
        memory.seek(low)
        stack = memory.read(high - low)
        old = low + stack.index(placeholder)
        new = low + stack.index(b"\0%s=" % variable) + len(variable) + 2
        memory.seek(low + stack.index(old.to_bytes(_POINTER_BYTES, sys.byteorder)))
        memory.write(new.to_bytes(_POINTER_BYTES, sys.byteorder))
