import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from delayed_fusion.errors import ServerError
from delayed_fusion_cli.perf import largest
from delayed_fusion_cli.triton import perf_analyzer
from tests.helpers import FILES, ROOT, needs, run

BINARY = Path(sys.executable).with_name("perf_analyzer")


@needs(BINARY.exists(), "perf_analyzer")
def test_perf_measures_a_real_server(server, tmp_path):
    flags = ["--concurrency", "1,3", "--seconds", 4, "--plot", tmp_path / "plot.svg"]
    done = run("perf", FILES[1], FILES[3], "--url", server.url, *flags, "--format", "json")
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["measurements"]
    assert [row["streams"] for row in rows] == [1, 3]
    for row in rows:
        assert row["audio_seconds_a_second"] > 0
        assert 0 < row["latency_ms"]["50"] <= row["latency_ms"]["99"]
        assert set(row["models"]) == {"frontend", "encoder", "beam_search", "llm"}
        assert row["models"]["llm"]["batch_size"] >= 1
    assert "<svg" in (tmp_path / "plot.svg").read_text()


@needs(BINARY.exists(), "perf_analyzer")
def test_the_documented_command_runs_as_written(server, tmp_path):
    page = (ROOT / "docs/performance.md").read_text().replace("\\\n", " ")
    command = re.search(r"^perf_analyzer .*", page, re.MULTILINE)[0]
    assert run("perf", FILES[1], "--keep-input", tmp_path / "input.json").returncode == 0
    before = server.metrics()["llm_calls_total"]
    arguments = shlex.split(command.replace("127.0.0.1:8001", server.url))[1:]
    done = subprocess.run([BINARY, *arguments], cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert b"infer/sec" in done.stdout
    assert server.metrics()["llm_calls_total"] > before


@pytest.mark.parametrize(("version", "cause"), [("0.1.0", "placeholder"), (None, "not on PATH")])
def test_a_missing_perf_analyzer_is_explained(monkeypatch, tmp_path, version, cause):
    if version:
        (info := tmp_path / f"perf_analyzer-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: perf-analyzer\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(ServerError, match=cause):
        perf_analyzer.find_perf_analyzer()


@pytest.mark.parametrize("capacity", [0, 1, 7, 20, 99])
def test_the_search_for_capacity(capacity):
    assert largest(lambda streams: streams <= capacity, 20) == min(capacity, 20)
