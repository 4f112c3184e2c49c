import json
import signal
import socket
import struct
import subprocess

import numpy as np
import pytest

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
    (result,) = map(json.loads, done.stdout.splitlines())
    assert result["file"] == str(FILES[1])
    assert errors(TEXTS[1], result["text"]) <= 1
    assert set(result["words"][0]) == {"word", "start", "end", "confidence"}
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
