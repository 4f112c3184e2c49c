import json
from contextlib import suppress

import pytest

from delayed_fusion import Options
from delayed_fusion.evaluation.datasets import read_dataset
from delayed_fusion_cli.bench import open_bench
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Connection
from delayed_fusion_export import Recipe, cached_export
from tests.helpers import FILES, SMALL_ASR, TEXTS, errors, run


@pytest.fixture
def manifest(tmp_path):
    rows = [json.dumps({"audio_filepath": str(FILES[i]), "text": TEXTS[i]}) for i in (1, 3)]
    (tmp_path / "dev.jsonl").write_text("\n".join(rows))
    return tmp_path / "dev.jsonl"


def test_evaluate_agrees_in_process_and_on_a_server(manifest, repository, server):
    systems = ["--system", "greedy", "--system", "interval,interval=16", "--normalizer", "none"]
    local, served = (
        json.loads(run("evaluate", manifest, *systems, *place, "--format", "json").stdout)
        for place in (["--repository", repository], ["--url", server.url])
    )
    assert [s["texts"] for s in local["systems"]] == [s["texts"] for s in served["systems"]]
    greedy, fused = local["systems"]
    assert greedy["wer"] == pytest.approx(
        100 * errors(TEXTS[1::2], greedy["texts"]) / local["words"]
    )
    assert greedy["llm_calls"] == 0 < fused["llm_calls"]
    assert "lower case only" in run("evaluate", manifest, *systems, "--url", server.url).stdout


def test_transcribe_takes_the_settings_that_tune_writes(manifest, repository, tmp_path):
    settings, place = tmp_path / "settings.json", ["--repository", repository]
    assert run("tune", manifest, *place, "--nbest", 2, "--output", settings).returncode == 0
    stored = set(json.loads(settings.read_text()))
    assert {"format_version", "lm_weight", "word_bonus", "letter_bonus"} <= stored
    assert "punctuate" not in stored  # It would turn off the default for subtitles.
    for flags, count in (([], 2), (["--nbest", 3], 3)):
        done = run(
            "transcribe", FILES[1], *place, "--settings", settings, "--format", "json", *flags
        )
        assert len(json.loads(done.stdout)["alternatives"]) == count


def test_a_stopped_run_resumes_only_with_the_same_models(
    manifest, repository, tmp_path, monkeypatch
):
    def run_and_stop(served, port):
        """The bench's journal is kept, because its command does not succeed."""
        with (
            Server(served, grpc_port=port) as server,
            suppress(KeyboardInterrupt),
            open_bench(Connection(server.url), None, Recipe()) as bench,
        ):
            bench.decode("", read_dataset(manifest), Options())
            raise KeyboardInterrupt
        return server

    other = cached_export(Recipe(asr=SMALL_ASR), Options(fusion="none"))
    monkeypatch.setenv("DELAYED_FUSION_CACHE", str(tmp_path))
    port = int(run_and_stop(repository, 0).url.rpartition(":")[2])
    for served, journals in ((repository, 1), (other, 2)):
        run_and_stop(served, port)
        assert len(list(tmp_path.glob("journals/*"))) == journals
