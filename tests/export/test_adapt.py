import json
import re

import pytest
import torch

from delayed_fusion import Vocabulary
from delayed_fusion.errors import DatasetError, ModelError
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.llm.request import ScoreRequest
from delayed_fusion_export import adaptation
from tests import tiny
from tests.helpers import run
from tests.text.test_writer import ENGLISH, WRITTEN

LINES = tiny.SENTENCES * 12


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DELAYED_FUSION_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def models(tiny_recipe):
    return tiny_recipe.llm, tiny_recipe.asr


def scored(folder):
    llm = LanguageModel.from_pretrained(folder)
    start, *tokens = llm.tokenizer(f"transcript: {LINES[0]} {LINES[1]}")
    return tokens, llm.score([ScoreRequest([start], [tokens])])[0].log_probs[0]


def test_the_command_writes_an_llm_that_has_learnt_the_text(models, tmp_path):
    llm, text, output = tmp_path / "llm", tmp_path / "text.txt", tmp_path / "adapted"
    llm.mkdir()
    tiny.save_llm("gpt2", "bytes", llm)
    text.write_text("\r\n".join(LINES), encoding="utf-16")
    done = run("adapt", text, "--output", output, "--llm", llm, "--asr", models[1], "--epochs", 8)
    before, after = map(float, re.search(r"([\d.]+) before, ([\d.]+) after", done.stdout).groups())
    assert after < 0.8 * before and "50%" in done.stderr
    (tokens, old), (same_tokens, new) = scored(llm), scored(output)
    assert tokens == same_tokens and new > old + 3
    assert "lora" not in json.dumps(json.loads((output / "config.json").read_text()))


def test_a_stopped_run_resumes_to_the_same_weights(models, tmp_path, monkeypatch):
    monkeypatch.setattr(adaptation, "_CHECKPOINT_SECONDS", 0)
    steps = []

    def stop_once(progress):
        steps.append(progress.steps)
        if len(steps) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        adaptation.adapt(LINES, *models, tmp_path / "stopped", 1e9, 2, stop_once)
    assert not (tmp_path / "stopped").exists()
    resumed = adaptation.adapt(LINES, *models, tmp_path / "stopped", 1e9, 2, stop_once)
    whole = adaptation.adapt(LINES, *models, tmp_path / "whole", 1e9, 2)
    assert steps == list(range(1, whole.steps + 1))
    assert resumed.perplexity_after == pytest.approx(whole.perplexity_after, rel=1e-3)
    assert scored(tmp_path / "stopped")[1] == pytest.approx(scored(tmp_path / "whole")[1], rel=1e-3)
    assert not list((tmp_path / "cache/adapting").iterdir())


def test_the_time_budget_ends_training(models, tmp_path):
    assert adaptation.adapt(LINES, *models, tmp_path / "adapted", 1e-9, 10**6).steps == 1


def test_bad_input_is_named(models, tmp_path):
    with pytest.raises(DatasetError, match="500 are needed"):
        adaptation.adapt(["too little"], *models, tmp_path / "adapted", 1, 1)
    with pytest.raises(ModelError, match="not empty"):
        adaptation.adapt(LINES, *models, tmp_path.parent, 1, 1)


def test_the_text_is_put_as_the_ctc_model_writes():
    line = "OK, uhm, it\u2019s the oak. Alright."
    assert adaptation.as_heard(line, Vocabulary(ENGLISH, 0)) == "okay um it's the oak all right"
    assert adaptation.as_heard(line, Vocabulary(WRITTEN, 0)) == "Okay, um, it's the oak. All right."


@pytest.mark.gpu
def test_it_trains_on_a_gpu(models, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    progress = adaptation.adapt(LINES, *models, tmp_path / "adapted", 1, 20)
    assert progress.perplexity_after < progress.perplexity_before
    assert torch.cuda.max_memory_allocated() > 0
