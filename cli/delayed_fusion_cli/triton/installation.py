"""Finds `tritonserver`, and gives its Python models this environment's packages."""

import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from delayed_fusion.errors import ModelError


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
    # The models' embedded interpreter takes the packages of the first python3 on PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    environment = {**os.environ, "PATH": path}
    if found := shutil.which("tritonserver"):
        binary = Path(found).resolve()
        return Installation(binary, binary.parents[1] / "backends", environment)

    if not (package := find_spec("pytriton")) or not package.origin:
        raise ModelError(
            "no tritonserver is on PATH: use the image, or pip install 'delayed-fusion[server]'"
        )
    wheel = Path(package.origin).parent
    home = wheel / "tritonserver"
    stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
    if not stubs.is_dir():
        raise ModelError(f"nvidia-pytriton's server does not support Python {stubs.name}")
    (scratch / "python").mkdir()
    for file in [*(home / "backends/python").iterdir(), *stubs.iterdir()]:
        (scratch / "python" / file.name).symlink_to(file)
    libraries = [
        sysconfig.get_config_var("LIBDIR"),
        str(wheel.parent / "nvidia_pytriton.libs"),
        os.environ.get("LD_LIBRARY_PATH"),
    ]
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    return Installation(home / "bin/tritonserver", scratch, environment, needs_grpc_relay=True)
