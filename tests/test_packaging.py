"""The wheel, installed away from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from delayed_fusion_cli.triton.installation import MODELS_ENVIRONMENT
from tests.helpers import FILES, ROOT, SMALL_ASR, TEXTS, errors

SERVE_AND_TRANSCRIBE = """
import sys, delayed_fusion
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
assert delayed_fusion.__file__.startswith(sys.prefix)
from pathlib import Path
with Server(Path("export")) as server, Client(server.url) as client:
    print(client.transcribe(sys.argv[1]).text)
"""


def check(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.usefixtures("repository")
def test_the_installed_wheel_exports_serves_and_transcribes(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build")
    )
    check(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    shutil.rmtree(source)
    tritons = MODELS_ENVIRONMENT / "bin/python3"
    check(tritons, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    check(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        *tmp_path.glob("*.whl"),
    )
    # Our dependencies, but not our own editable install, which needs its .pth file run.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(
        str(MODELS_ENVIRONMENT / "lib/python3.12/site-packages")
    )

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": ""}}
    check(tmp_path / "venv/bin/delayed-fusion", "export", "export", "--asr", SMALL_ASR, **away)
    assert errors(TEXTS[1], check(python, "-c", SERVE_AND_TRANSCRIBE, FILES[1], **away).stdout) <= 1


def test_the_client_needs_nothing_from_the_extras(server):
    heavy = {"torch", "transformers", "onnxruntime", "scipy", "tokenizers", "sentencepiece"}
    base = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert not [need for need in base if need.startswith(tuple(heavy))]
    command = [
        "-X",
        "importtime",
        "-m",
        "delayed_fusion_cli",
        "transcribe",
        FILES[1],
        "--url",
        server.url,
    ]
    imported = {
        line.rpartition("|")[2].strip()
        for line in check(sys.executable, *command).stderr.splitlines()
    }
    assert "tritonclient" in imported
    assert not heavy & imported
