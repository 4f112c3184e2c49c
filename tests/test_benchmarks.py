import subprocess
import sys

from tests.helpers import ROOT


def test_the_gpu_benchmark_runs_at_toy_size_and_both_ways_agree():
    script = [sys.executable, ROOT / "benchmarks/gpu_llm.py", "replay"]
    output = subprocess.check_output([*script, "--shape", "toy", "--clips", "2"], text=True)
    gaps = [float(line.split("|")[-2]) for line in output.splitlines()[1:]]
    assert len(gaps) == 4
    assert max(gaps) < 0.05
