import json

import pytest

from tests.helpers import FILES, TEXTS, errors, run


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
