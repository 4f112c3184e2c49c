import random
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from delayed_fusion.errors import ModelError
from delayed_fusion.llm.checkpoint import as_tree, load_model
from delayed_fusion.llm.request import ScoreRequest
from delayed_fusion.llm.scorer import Scorer
from delayed_fusion.llm.step import tile
from delayed_fusion.llm.torch_runtime import TorchRuntime
from delayed_fusion.llm.tree import SEQUENCE, Sequences, TokenTree
from tests import tiny

cuda = pytest.param("cuda", marks=pytest.mark.gpu)
# Few distinct tokens, so that sequences share prefixes.
tokens = st.lists(st.integers(3, 5), max_size=7)
requests = st.builds(
    ScoreRequest, tokens.map(lambda t: [1, *t]), st.lists(tokens, min_size=1, max_size=4)
)


@cache
def models(name, device="cpu"):
    return tiny.llm(name), as_tree(tiny.llm(name).to(device))


@cache
def runtime(name, slots, device="cpu"):
    return TorchRuntime(*models(name, device)[1], slots)


def uncached(model, context, continuation):
    ids = [*context, *continuation]
    log_probs = model(torch.tensor([ids])).logits[0].log_softmax(dim=-1)
    return sum(log_probs[i - 1, ids[i]].item() for i in range(len(context), len(ids)))


@pytest.mark.parametrize("device", ["cpu", cuda])
@pytest.mark.parametrize("name", tiny.LLMS)
@settings(max_examples=20)
@given(
    st.lists(st.lists(requests, min_size=1, max_size=4), min_size=1, max_size=5),
    st.sampled_from([15, 24, 500]),
)
def test_cached_scores_equal_the_stock_model(name, device, calls, slots):
    stock, _ = models(name)
    scorer = Scorer(runtime(name, slots, device))
    for call in calls:
        for request, scores in zip(call, scorer(call), strict=True):
            expected = [uncached(stock, request.context, c) for c in request.continuations]
            assert scores.log_probs == pytest.approx(expected, abs=1e-3)
        assert len(scorer.tree) <= slots


def test_eviction_keeps_what_was_used_last():
    scorer = Scorer(runtime("llama", 15))
    old, recent, new = (ScoreRequest([1], [[token] * 6]) for token in (3, 4, 5))
    for request in (recent, old, recent, new):
        scorer([request])
    assert scorer.tree.evictions == 4
    assert scorer([recent])[0].tokens == 0
    assert scorer([old])[0].tokens > 0


def test_one_pass_serves_many_streams_and_runs_each_token_once(monkeypatch):
    scorer = Scorer(runtime("llama", 500))
    monkeypatch.setattr(scorer.tree, "plan", spy := Mock(wraps=scorer.tree.plan))
    scores = scorer(
        [ScoreRequest([1, 7], [[8, 9, 10], [8, 9, 11]]), ScoreRequest([1, 7], [[8, 12]])]
    )
    assert spy.call_count == 1
    assert sum(s.tokens for s in scores) == 4  # 1, 7, 8 and 9. A leaf needs no pass.


@pytest.mark.parametrize("device", ["cpu", cuda])
def test_long_contexts_and_many_streams_fill_several_tiles(device):
    draw = random.Random(0)
    requests = [
        ScoreRequest(
            [1, *draw.choices(range(3, 300), k=length)],
            [draw.choices(range(3, 6), k=draw.randrange(1, 9)) for _ in range(4)],
            owner,
            public_tokens=1,
        )
        for owner, length in enumerate([0, 90, 5, 130, 300, *[40] * 20], 2)
    ]
    scorer = Scorer(runtime("qwen2", 4000, device))
    scorer([replace(request, continuations=[[7]]) for request in requests[::2]])
    for request, scores in zip(requests, scorer(requests), strict=True):
        expected = [uncached(models("qwen2")[0], request.context, c) for c in request.continuations]
        assert scores.log_probs == pytest.approx(expected, abs=2e-3)


def test_attention_costs_each_stream_the_same_however_many_share_the_pass():
    def keys_a_stream(streams):
        tree = TokenTree(100 * streams)
        rows = np.array([(0, 60, 60, 70, owner, 0) for owner in range(streams)], SEQUENCE)
        step = tree.plan(tree.begin(Sequences(np.arange(70), rows), 10**6, 10**6))
        return tile(step, 256, 0).keys[0].size / streams

    assert keys_a_stream(400) <= keys_a_stream(4)


def test_a_sentence_scored_in_parts_sums_to_the_whole():
    sentence = [1, 9, 30, 4, 77, 5, 21, 8]
    whole = uncached(models("mistral")[0], sentence[:1], sentence[1:])
    for cut in range(1, len(sentence)):
        scorer = Scorer(runtime("mistral", 24))
        (head,) = scorer([ScoreRequest(sentence[:1], [sentence[1:cut]])])
        (tail,) = scorer([ScoreRequest(sentence[:cut], [sentence[cut:]])])
        assert head.log_probs[0] + tail.log_probs[0] == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (ScoreRequest([], [[3]]), "context"),
        (ScoreRequest([1], [[320]]), "token ids"),
        (ScoreRequest([-1], [[3]]), "token ids"),
        (ScoreRequest([1], [[3] * 1024]), "limit of 1024"),
    ],
)
def test_a_bad_request_is_refused_alone(request_, cause):
    good = ScoreRequest([1], [[3, 4]])
    first, bad, last = Scorer(runtime("llama", 24))([good, request_, good])
    assert cause in bad.error
    assert not (bad.log_probs or first.error or last.error)
    expected = [pytest.approx(uncached(models("llama")[0], [1], [3, 4]), abs=1e-3)]
    assert first.log_probs == last.log_probs == expected


def test_a_budget_leaves_the_later_continuations_for_another_call():
    requests = [ScoreRequest([1], [[token] * 5 for token in range(n, n + 3)]) for n in (3, 6)]
    whole = Scorer(runtime("llama", 500))(requests)
    first, second = Scorer(runtime("llama", 500))(requests, budget=6)
    assert first.log_probs == pytest.approx(whole[0].log_probs[:2], abs=1e-3)
    assert (second.log_probs, second.tokens, second.seconds) == ([], 0, 0)


def test_public_tokens_are_cached_for_every_owner_and_no_others_are():
    scorer = Scorer(runtime("llama", 50))
    requests = [ScoreRequest([1, 2, 3, 4], [[5, 6]], owner, public_tokens=3) for owner in (7, 8, 7)]
    assert [scorer([request])[0].tokens for request in requests] == [5, 2, 0]


@pytest.mark.parametrize(
    "config",
    [
        transformers.BloomConfig(vocab_size=64, hidden_size=16, n_layer=1, n_head=2),
        transformers.MambaConfig(vocab_size=64, hidden_size=16, num_hidden_layers=1),
    ],
    ids=lambda config: config.model_type,
)
def test_architectures_that_a_tree_cannot_score_are_refused_by_name(config):
    model = tiny.llm("", config)
    with pytest.raises(ModelError, match=type(model).__name__):
        as_tree(model)


@pytest.mark.parametrize("device", [cuda])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_close(device, dtype):
    request = ScoreRequest([1, 7], [[8, 9, 10, 11], [8, 9, 12], list(range(20, 90))])
    (scores,) = Scorer(TorchRuntime(*as_tree(tiny.llm("llama").to(device, dtype)), 500))([request])
    for found, continuation in zip(scores.log_probs, request.continuations, strict=True):
        expected = uncached(models("llama")[0], request.context, continuation)
        assert found == pytest.approx(expected, abs=0.05 * len(continuation))


def test_only_requests_of_one_owner_share_the_cache():
    scorer = Scorer(runtime("llama", 15))
    owners = 0, 7, 7, 0, 8, 9, 10, 11, 0  # The last finds that all of its tokens were evicted.
    answers = [scorer([ScoreRequest([1], [[3, 4, 5]], owner)])[0] for owner in owners]
    assert [answer.tokens for answer in answers] == [3, 3, 0, 0, 3, 3, 3, 3, 3]
    assert len({round(answer.log_probs[0], 4) for answer in answers}) == 1


@pytest.mark.gpu
def test_a_checkpoint_loads_onto_a_gpu_and_warms_up(tmp_path):
    model = load_model(tiny.save_llm("llama", "bytes", tmp_path), "cuda:0")
    scorer = Scorer(TorchRuntime(*as_tree(model), 2000))
    scorer.warm_up()
    (scores,) = scorer([ScoreRequest([1, 7], [[8, 9, 10]])])
    assert scores.log_probs == pytest.approx(
        [uncached(models("llama")[0], [1, 7], [8, 9, 10])], abs=0.2
    )
    with pytest.raises(ModelError, match="GPU 99"):
        load_model(tmp_path, "cuda:0,99")
