"""The `status` model: says which models the server runs, and how busy they are."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from delayed_fusion.repository.layout import LLM, MANIFEST, SEARCH
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.wire import STATUS, Status
from delayed_fusion_backends.tensors import (
    Request,
    Response,
    own_board,
    repository_of,
    respond,
    text_tensor,
)


class StatusModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._board = own_board()
        manifest = Manifest.read(repository := repository_of(arguments))
        names = {
            kind: Path(source).name if Path(source).is_absolute() else source  # No folder is told.
            for kind, source in manifest.sources.items()
            if kind in ("asr", "llm")
        }
        self._idle = Status(
            _fingerprint(repository), 0, {}, **names, languages=manifest.model.languages
        )

    def execute(self, requests: list[Request]) -> list[Response]:
        status = replace(self._idle, live_load=self._board.live_load(), work=self._board.work())
        return [respond(STATUS=text_tensor(STATUS.dump_json(status).decode())) for _ in requests]


def _fingerprint(repository: Path) -> str:
    """Of the release, the manifest, and the size and time of each of the models' files."""
    patterns = (
        "*/1/model.onnx/*",
        "*/1/checkpoint/*",
        f"{LLM}/*",
        f"{LLM}/*/*",
        f"{SEARCH}/*.npz",
        f"{SEARCH}/*/*.onnx*",
    )
    paths = sorted(path for pattern in patterns for path in repository.glob(pattern))
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    parts = version("delayed-fusion"), (repository / MANIFEST).read_bytes(), files
    return hashlib.sha256(repr(parts).encode()).hexdigest()
