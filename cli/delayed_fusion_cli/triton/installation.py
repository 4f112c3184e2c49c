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

    @property
    def has_onnxruntime(self) -> bool:
        return (self.backends / "onnxruntime").is_dir()


def find_triton(scratch: Path) -> Installation:
    """The server on PATH, or else the one in NVIDIA's `nvidia-pytriton` wheel."""
    # The models' interpreter is embedded, and knows of no virtual environment or .pth file.
    packages = [_package_folder(name) for name in ("delayed_fusion", "delayed_fusion_backends")]
    paths = [str(folder.parent) for folder in packages if folder] + list(filter(None, sys.path[1:]))
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    if found := shutil.which("tritonserver"):
        binary = Path(found).resolve()
        return Installation(binary, binary.parents[1] / "backends", environment)

    if (wheel := _package_folder("pytriton")) is None:
        raise ModelError("no tritonserver is on PATH: install the 'server' extra, or use the image")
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
    environment["PYTHONHOME"] = sys.base_prefix
    return Installation(home / "bin/tritonserver", scratch, environment)


def _package_folder(name: str) -> Path | None:
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None
