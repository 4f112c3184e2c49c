import importlib.metadata
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys

import numpy as np
import pytest

from delayed_fusion_export import Recipe
from tests.audio.helpers import delayed, together, write
from tests.helpers import CLIPS, COMMAND, FILES, SMALL_ASR, TEXTS, errors, run


def test_bad_files_get_a_line_each_and_the_rest_are_transcribed(repository, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.mp3").write_text("not audio\n" * 50)
    (tmp_path / "half.flac").write_bytes(FILES[0].read_bytes()[:60_000])
    bad = [tmp_path / name for name in ("gone.wav", "empty.wav", "notes.mp3", "half.flac")]
    done = run("transcribe", *bad, FILES[1], "--asr", SMALL_ASR, "--format", "json")
    assert done.returncode == 1
    lines = done.stderr.splitlines()
    assert all(str(path) in line for path, line in zip(bad, lines, strict=True))
    half, result = map(json.loads, done.stdout.splitlines())
    assert half["text"].split()[2:5] == TEXTS[0].split()[2:5]
    assert half["error"] in lines[-1]
    assert result["file"] == str(FILES[1])
    assert errors(TEXTS[1], result["text"]) <= 1
    assert set(result["words"][0]) == {"word", "start", "end", "confidence", "channel"}
    assert result["stats"]["audio_seconds"] == len(CLIPS[1]) / 16000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--beem", "3"], "--beem"),
        (["--beam", "0"], "'beam'"),
        (["--fusion", "deep"], "shortest"),
        (["--asr", "./no/such/folder"], "./no/such/folder"),
        (["--repository", "."], "not an export"),
        (["--url", "127.0.0.1:1", "--llm", "gpt2"], "--llm"),
    ],
)
def test_a_mistake_is_one_line(arguments, cause):
    done = run("transcribe", FILES[1], *arguments)
    assert done.returncode
    (line,) = done.stderr.splitlines()
    assert cause in line


def test_a_server_that_is_down_is_one_line():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = run("transcribe", *FILES, "--url", f"127.0.0.1:{reserved.getsockname()[1]}")
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "cannot reach" in line


def test_ctrl_c_on_a_live_pipe_prints_what_was_heard(server):
    command = [*COMMAND, "transcribe", "-", "--stream", "--url", server.url]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as live:
        header = b"RIFF", 2**32 - 1, b"WAVEfmt ", 16, 1, 1, 16000, 32000, 2, 16, b"data", 2**32 - 1
        live.stdin.write(struct.pack("<4sI8sIHHIIHH4sI", *header))
        live.stdin.write((CLIPS[2] * 32768).astype(np.int16).tobytes())
        first = live.stdout.read(1)  # Final text comes while the pipe is still open.
        live.send_signal(signal.SIGINT)
        text = (first + live.stdout.read()).decode()
    assert live.returncode == 130
    assert errors(TEXTS[2], text) <= 1
    assert text.endswith("disposed\n")


def test_the_http_port_is_named(server):
    done = run("transcribe", FILES[1], "--url", server.http_url)
    assert "that is the HTTP port" in done.stderr


def test_version_and_help():
    version = importlib.metadata.version("delayed-fusion")
    assert run("--version").stdout == f"delayed-fusion {version}\n"
    shown = run("transcribe", "-h", env=os.environ | {"COLUMNS": "300"}).stdout
    assert Recipe().asr in shown and Recipe().llm in shown
    assert re.search(r"--latency .*default: \(3\.0\)", shown)


@pytest.mark.parametrize(
    ("arguments", "extra"), [(["transcribe", FILES[1]], "local"), (["serve"], "server")]
)
def test_a_missing_extra_gets_its_pip_line(arguments, extra):
    missing = "dict.fromkeys(['torch', 'onnxruntime', 'psutil', 'numba'])"
    start = f"import sys; sys.modules.update({missing}); import delayed_fusion_cli.__main__"
    done = subprocess.run([sys.executable, "-c", start, *arguments], capture_output=True, text=True)
    assert f"pip install 'delayed-fusion[{extra}]'" in done.stderr


def test_a_call_and_a_cut_off_file_on_a_server(server, tmp_path):
    call = write(tmp_path / "call.m4a", together(CLIPS[1], delayed(CLIPS[3], 2)))
    cut = write(tmp_path / "cut.wav", np.concatenate([CLIPS[1], CLIPS[0]]))
    cut.write_bytes(cut.read_bytes()[:100_000])
    command = [*COMMAND, "transcribe", "-", cut, "--url", server.url]
    done = subprocess.run(command, input=call.read_bytes(), capture_output=True)
    assert done.returncode == 1
    assert b"cut.wav: the file is cut off at 3.1 s" in done.stderr
    names, texts = zip(
        *(line.split("\t") for line in done.stdout.decode().splitlines()), strict=True
    )
    assert names == ("-", "-", str(cut))
    assert errors([TEXTS[1], TEXTS[3], TEXTS[1]], list(texts)) <= 3

    (earlier := tmp_path / "cut.txt").write_text("all of it")
    assert run("transcribe", cut, "--url", server.url, "--output-dir", tmp_path).returncode == 1
    assert earlier.read_text() == "all of it"
