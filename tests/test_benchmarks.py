import os
import subprocess
import sys

from tests.helpers import ROOT


def test_the_llm_benchmark_runs_at_toy_size_and_both_ways_agree():
    script = [sys.executable, ROOT / "benchmarks/gpu_llm.py", "replay"]
    output = subprocess.check_output([*script, "--shape", "toy", "--clips", "2"], text=True)
    gaps = [float(line.split("|")[-2]) for line in output.splitlines()[1:]]
    assert len(gaps) == 4
    assert max(gaps) < 0.05


def test_the_whole_pipelines_benchmark_runs_at_toy_size_with_no_download():
    script = [sys.executable, ROOT / "benchmarks/gpu.py", "--llm", "toy", "--files", "2"]
    sizes = ["--seconds", "1", "--streams", "2", "--file-seconds", "10"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([*script, *sizes], text=True, env=offline)
    speeds = {
        name.strip(): speed
        for _, name, speed, *_ in (row.split("|") for row in output.splitlines()[2:])
    }
    assert len(speeds) == 8 and "failed" not in output
    assert all(float(speeds[name]) > 0 for name in speeds if "Triton" not in name)
    assert "Triton, 2 live streams" in speeds


def test_every_benchmark_still_finds_what_it_imports():
    """But for the one that runs inside an earlier release."""
    names = {path.stem for path in (ROOT / "benchmarks").glob("*.py")} - {"host_0_2_0"}
    assert "streaming" in names
    code = f"import {', '.join(sorted(names))}"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "benchmarks", check=True)
