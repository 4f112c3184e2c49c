"""A new kind of model is one spec and what that names. Nothing else is edited for it."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

from delayed_fusion import ModelError, Options, Recognizer, RequestError
from delayed_fusion.repository.layout import GRAPH, LLM, MANIFEST, encoder_folder
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.kinds import ENTRY_POINTS
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export.configs import repository_texts, write_texts
from tests.search import toy


def test_a_toy_kind_decodes_in_this_process_and_on_a_server(repository, tmp_path, monkeypatch):
    folder = tmp_path / "repository"
    manifest = Manifest.read(repository).model_copy(update={"model": toy.ToySpec()})
    write_texts(folder, repository_texts(manifest))
    (folder / LLM).symlink_to(repository / LLM)
    (folder / encoder_folder("ears")).mkdir()
    onnx.save(toy.graph(), folder / encoder_folder("ears") / GRAPH)
    assert json.loads((folder / MANIFEST).read_text())["model"] == {"kind": "toy"}
    with pytest.raises(ModelError, match="kind of model 'toy'"):
        Recognizer(folder)

    # Install it. Triton's Python looks for packages in the working directory too.
    shutil.copy(toy.__file__, tmp_path / "toy_model.py")
    Path.mkdir(info := tmp_path / "toy_model-1.dist-info")
    (info / "METADATA").write_text("Name: toy-model\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{ENTRY_POINTS}]\ntoy = toy_model:ToySpec\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    with Server(folder) as server, Client(server.url) as client:
        for engine in (Recognizer(folder), client):
            with engine.session() as session:
                first = session.send(toy.tones("cab"), end_turn=True)
                second = session.send(toy.tones("abba"), last=True)
            assert first.text in ("cab", "bac") and first.end_of_turn
            assert (second.text, second.stats.llm_calls) == (" abba", 2)
            with pytest.raises(RequestError, match="no alternatives"):
                engine.transcribe(toy.tones("a"), Options(nbest=2))
