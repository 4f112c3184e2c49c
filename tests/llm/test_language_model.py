import json
import string

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

from delayed_fusion import Decoder, LanguageModel, ModelError, Options, Vocabulary
from tests import tiny
from tests.helpers import random_log_probs

LABELS = ["<pad>", "|", *string.ascii_lowercase]


def reference_tokenizer(folder):
    if (folder / "tokenizer.model").exists():
        return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json")
    ).encode


def noisy(text, seed):
    path = [label for char in text.replace(" ", "|") for label in (LABELS.index(char), 0)]
    return np.logaddexp(np.log(np.eye(28)[path] + 1e-9), random_log_probs(seed, len(path), 28) - 3)


@pytest.mark.parametrize("kind", ["bytes", "pieces", "phrases"])
@pytest.mark.parametrize("name", ["llama", "mistral", "qwen2", "gpt2"])
def test_a_hypothesis_scores_as_its_text_is_really_split(name, kind, tmp_path):
    encode = reference_tokenizer(tiny.save_llm(name, kind, tmp_path))
    stock, llm = tiny.llm(name), LanguageModel.from_pretrained(tmp_path)
    text = "of the people by the people"
    assert llm.tokenizer(text) == [1, *encode(text)]
    prefixes = [encode(text.rsplit(" ", cut)[0]) for cut in range(1, 6)]
    assert any(encode(text)[: len(p)] != p for p in prefixes) == (kind == "phrases")

    options = Options(fusion="interval", interval=4, nbest=4, lm_weight=0.05, context="he was")
    found = Decoder(Vocabulary(LABELS, 0), llm).decode(noisy(text, 1), options)
    assert found.stats.llm_calls > 3
    assert len(found.alternatives) == 4
    for alternative in found.alternatives:
        ids = torch.tensor([[1, *encode(f"he was\ntranscript: {alternative.text}.")]])
        log_probs = stock(ids).logits[0, :-1].log_softmax(dim=-1).gather(1, ids[0, 1:, None])
        expected = log_probs[len(encode("he was\ntranscript:")) :].sum().item()
        assert alternative.llm == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_the_spelling_of_a_special_token_stays_text(kind, tmp_path):
    llm = LanguageModel.from_pretrained(tiny.save_llm("llama", kind, tmp_path))
    assert not {1, 2} & set(llm.tokenizer("he </s> was <s>")[1:])


@pytest.mark.parametrize("kind", ["bytes", "pieces", "phrases"])
def test_text_after_a_prompt_is_split_as_the_whole_would_be(kind, tmp_path):
    tokenizer = LanguageModel.from_pretrained(tiny.save_llm("llama", kind, tmp_path)).tokenizer
    for prompt in ("So:\ntranscript:", "of the"):
        for text in ("people of the world", "He's 12, été... 日本語です。", "of the of the"):
            assert tokenizer.after(prompt)(text) == tokenizer(f"{prompt} {text}")


def test_tiktokens_file_is_not_taken_for_sentencepieces(tmp_path):
    (tiny.save_llm("llama", "bytes", tmp_path) / "tokenizer.model").write_text("IQ== 0\nIg== 1\n")
    expected = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path).encode("he was")
    assert LanguageModel.from_pretrained(tmp_path).tokenizer("he was") == [1, *expected]


def test_remote_code_is_never_run(tmp_path):
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": classes}))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ModelError, match="custom code"):
        LanguageModel.from_pretrained(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_cache_too_small_for_one_sequence_is_refused(tmp_path):
    with pytest.raises(ModelError, match="needs a cache of"):
        LanguageModel.from_pretrained(
            tiny.save_llm("llama", "pieces", tmp_path), cache_megabytes=0.1
        )
