"""What users stored with an earlier release, made here by that release's own code."""

import json
import os
import subprocess
import sys
import tarfile
from io import BytesIO

import pytest

from delayed_fusion import Options, Recognizer
from delayed_fusion.repository.manifest import FORMAT_VERSION, Manifest
from delayed_fusion.search.ctc.nlm import Lstm
from delayed_fusion.settings import read_settings
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from tests import tiny
from tests.helpers import FILES, ROOT, SMALL_ATTENTION, needs, run

RELEASES = {1: "b2f0d31", 2: "5fc7d2e"}
HAS_HISTORY = not subprocess.run(["git", "cat-file", "-e", RELEASES[1]], cwd=ROOT).returncode
pytestmark = needs(HAS_HISTORY, "the project's git history")

# Each export with the text that its own release gives, and an NLM file and a settings file.
STORE = """
import av, json, sys
from pathlib import Path
from delayed_fusion import Options, Recognizer
from delayed_fusion.settings import write_settings
from delayed_fusion_export import Recipe, export
from delayed_fusion_export.nlm_training import train

# Those releases pass an argument that PyAV has dropped.
av.open = lambda *given, open=av.open, metadata_errors=None, **named: open(*given, **named)
recipes, clip = json.loads(sys.argv[1]), sys.argv[2]
train(list("abcdefgh") * 30, recipes["ctc"]["asr"], 1, Path("nlm.npz"))
write_settings(Path("settings.json"), Options(beam=5, lm_weight=0.4, hotwords=["Dashwood"]))
for name, recipe in recipes.items():
    folder = export(name, Recipe(**recipe), Options(beam=3, margin=2))
    Path(f"{name}.txt").write_text(Recognizer(folder).transcribe(clip).text)
"""


@pytest.fixture(scope="module")
def stored(tiny_recipe, tmp_path_factory):
    """The folder of each release's files. The releases share a cache, as a user's would."""
    ctc = {"asr": tiny_recipe.asr, "llm": tiny_recipe.llm, "precision": "fp32"}
    joint = {
        **ctc,
        "asr": str(tiny.save_wav2vec2(tmp_path_factory.mktemp("wav2vec2"))),
        "attention": str(tiny.save_whisper(tmp_path_factory.mktemp("whisper"), SMALL_ATTENTION)),
    }
    folders, cache = {}, tmp_path_factory.mktemp("old-cache")
    for version, commit in RELEASES.items():
        code, folders[version] = tmp_path_factory.mktemp(commit), tmp_path_factory.mktemp("stored")
        with tarfile.open(
            fileobj=BytesIO(subprocess.check_output(["git", "archive", commit], cwd=ROOT))
        ) as tar:
            tar.extractall(code, filter="data")
        (code / "delayed_fusion_model_repository").symlink_to("model_repository")
        recipes = {"ctc": {**ctc, "nlm": "nlm.npz"}} | ({"joint": joint} if version > 1 else {})
        where = {"PYTHONPATH": f"{code}:{code}/export", "DELAYED_FUSION_CACHE": str(cache)}
        command = [sys.executable, "-c", STORE, json.dumps(recipes), FILES[1]]
        subprocess.run(command, cwd=folders[version], env=os.environ | where, check=True)
    return folders


def contents(folder):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


@pytest.mark.parametrize(("version", "kind"), [(1, "ctc"), (2, "ctc"), (2, "joint")])
def test_an_old_export_gives_the_same_text_and_is_not_altered(stored, version, kind):
    repository, expected = stored[version] / kind, (stored[version] / f"{kind}.txt").read_text()
    before, manifest = contents(repository), Manifest.read(repository)
    assert (manifest.format_version, manifest.model.kind) == (version, kind)
    options = manifest.resolve(Options(nbest=9))
    assert (options.beam, options.margin, options.share_cache) == (3, 2, False)
    with Server(repository) as server, Client(server.url) as client:
        assert client.transcribe(FILES[1]).text == expected != ""
    assert Recognizer(repository).transcribe(FILES[1]).text == expected
    assert contents(repository) == before


def test_upgrade_writes_a_copy_that_stands_alone(stored, tmp_path):
    assert run("upgrade", stored[2] / "joint", tmp_path / "new").returncode == 0
    assert Manifest.read(tmp_path / "new").format_version == FORMAT_VERSION
    assert not any(path.is_symlink() for path in (tmp_path / "new").rglob("*"))
    with Server(tmp_path / "new") as server, Client(server.url) as client:
        assert client.transcribe(FILES[1]).text == (stored[2] / "joint.txt").read_text()


@pytest.mark.parametrize("version", RELEASES)
def test_old_settings_and_nlm_files_open(stored, version):
    expected = Options(beam=5, lm_weight=0.4, hotwords=["Dashwood"])
    assert read_settings(stored[version] / "settings.json") == expected
    vocabulary = Manifest.read(stored[version] / "ctc").model.vocabulary
    assert len(Lstm.load(stored[version] / "nlm.npz", vocabulary).inputs) == len(vocabulary)
