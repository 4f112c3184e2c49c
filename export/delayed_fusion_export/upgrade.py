"""Makes a repository of today's format from one of any release, which is left as it was."""

import shutil
from collections.abc import Callable
from pathlib import Path

from delayed_fusion.repository.manifest import FORMAT_VERSION, Manifest
from delayed_fusion_export.configs import repository_texts, write_texts
from delayed_fusion_export.store import check_empty, write_whole


def upgrade(source: Path, destination: Path) -> None:
    """Write a complete copy to a new or empty folder."""
    check_empty(destination)
    write_whole(destination.resolve(), lambda folder: _mirror(source, folder, _copy))


def link_upgraded(source: Path, folder: Path) -> None:
    """As `upgrade`, but with links to the models' files."""
    _mirror(source, folder, lambda entry, place: place.symlink_to(entry.resolve()))


def _mirror(source: Path, folder: Path, put: Callable[[Path, Path], object]) -> None:
    manifest = Manifest.read(source)
    if manifest.format_version < FORMAT_VERSION:
        current = manifest.model_copy(update={"format_version": FORMAT_VERSION})
        write_texts(folder, repository_texts(current))

    def mirror(directory: Path, depth: int) -> None:
        """Models and their versions are folders. What a version holds is put whole."""
        (folder / directory).mkdir(parents=True, exist_ok=True)
        for entry in (source / directory).iterdir():
            if entry.name == "__pycache__":
                continue
            if entry.is_dir() and depth < 2:
                mirror(directory / entry.name, depth + 1)
            elif not (place := folder / directory / entry.name).exists():
                put(entry, place)

    mirror(Path(), 0)


def _copy(entry: Path, place: Path) -> None:
    if entry.is_dir():
        shutil.copytree(entry, place)
    else:
        shutil.copy2(entry, place)
