"""Folders that appear whole or not at all, and the cache that is made of them."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from delayed_fusion.errors import ModelError


def cache_root() -> Path:
    chosen = os.environ.get("DELAYED_FUSION_CACHE")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("delayed-fusion")


def cached(kind: str, key: object, fill: Callable[[Path], object]) -> Path:
    """The cache's folder for `key`, which `fill` writes if it is missing."""
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
    folder = cache_root() / f"{kind}-{digest}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                write_whole(folder, fill)
    return folder


def check_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise ModelError(f"{folder} exists and is not empty")


def write_whole(folder: Path, fill: Callable[[Path], object]) -> None:
    """Have `fill` write a draft, which takes the name `folder` only once it is complete."""
    draft = folder.with_name(f".{folder.name}.unfinished")
    shutil.rmtree(draft, ignore_errors=True)  # Left by an export that was killed.
    draft.mkdir(parents=True)
    try:
        fill(draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def identity(source: str) -> object:
    """A hub id, or a file or folder as it is now, so that a retrained model is exported again."""
    if not source or not (path := Path(source).resolve()).exists():
        return source
    files = [
        (file, file.stat())
        for file in sorted(path.iterdir() if path.is_dir() else [path])
        if file.is_file()
    ]
    return [(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in files]
