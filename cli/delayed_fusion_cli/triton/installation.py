"""Finds `tritonserver`, and the environment that its Python models run in."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from delayed_fusion.errors import ModelError

# Triton embeds Python 3.12 and needs NumPy 1. Under a newer Python, its models run in this venv.
MODELS_ENVIRONMENT = Path(sys.prefix, "triton")
_FIND_WHEEL = """
import importlib.util, sysconfig
print(importlib.util.find_spec("pytriton").origin)
print(sysconfig.get_python_version())
print(sysconfig.get_config_var("LIBDIR"))
"""


@dataclass(frozen=True)
class Installation:
    binary: Path
    backends: Path
    environment: dict[str, str]
    needs_grpc_relay: bool = False

    def has(self, backend: str) -> bool:
        return (self.backends / backend).is_dir()


def find_triton(scratch: Path) -> Installation:
    """The server on PATH, or else the one in NVIDIA's `nvidia-pytriton` wheel."""
    python = models_python()
    # The models' embedded interpreter takes the packages of the first python3 on PATH.
    path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    environment = {**os.environ, "PATH": path}
    if found := shutil.which("tritonserver"):
        binary = Path(found).resolve()
        return Installation(binary, binary.parents[1] / "backends", environment)

    asked = subprocess.run([python, "-Pc", _FIND_WHEEL], capture_output=True, text=True)
    if asked.returncode:
        raise ModelError(
            f"no tritonserver is on PATH, and none is installed for {python}: use the image, or "
            f"install 'delayed-fusion[server]' with Python 3.12, in a venv at {MODELS_ENVIRONMENT}"
        )
    origin, version, python_libraries = asked.stdout.splitlines()
    wheel = Path(origin).parent
    home = wheel / "tritonserver"
    (scratch / "python").mkdir()
    for folder in ("backends/python", f"python_backend_stubs/{version}"):
        for file in (home / folder).iterdir():
            (scratch / "python" / file.name).symlink_to(file)
    libraries = [
        python_libraries,
        str(wheel.parent / "nvidia_pytriton.libs"),
        os.environ.get("LD_LIBRARY_PATH"),
    ]
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    return Installation(home / "bin/tritonserver", scratch, environment, needs_grpc_relay=True)


def models_python() -> Path:
    """The interpreter whose packages Triton's models use."""
    nested = MODELS_ENVIRONMENT / "bin/python3"
    return nested if nested.exists() else Path(sys.executable)
