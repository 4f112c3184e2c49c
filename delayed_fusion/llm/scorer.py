"""Answers many streams' requests with as few forward passes as fit."""

import time
from collections.abc import Sequence
from math import inf
from typing import Protocol

import numpy as np

from delayed_fusion.arrays import Floats
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.llm.step import Step
from delayed_fusion.llm.tree import SEQUENCE, Sequences, TokenTree

# A pass reads at most this many cached tokens for each new one that it has room for.
_CACHED_FOR_EACH_NEW = 8
_NOTHING = np.empty(0, np.float32)


class Runtime(Protocol):
    """Runs the model and owns the tensors of `slots` cached tokens."""

    spec: LlmSpec
    slots: int
    pass_tokens: int
    """New tokens past which a larger pass is no cheaper."""

    def warm_up(self) -> None:
        """Prepare for passes of every size, so that no stream waits for that."""

    def __call__(self, step: Step) -> Floats:
        """Store the new tokens in their slots, and return each edge's log-probability."""


class Scorer:
    """Scores requests over a cache, which only saves work: no score depends on what is in it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.tree = TokenTree(runtime.slots)

    def warm_up(self) -> None:
        self.runtime.warm_up()
        self([ScoreRequest([self.runtime.spec.start_token], [[0, 0]], owner=-1)])

    def __call__(self, requests: Sequence[ScoreRequest], budget: float = inf) -> list[Scores]:
        """Answer in order, and leave the rest unscored once `budget` tokens have been computed."""
        started = time.perf_counter()
        errors = list(map(self._fault, requests))
        valid = [request for request, error in zip(requests, errors, strict=True) if not error]
        all_log_probs, all_added = self._score(_flatten(valid), budget)
        log_probs, tokens, end = [], [], 0
        for request, error in zip(requests, errors, strict=True):
            start, end = end, end + (0 if error else len(request.continuations))
            log_probs.append(all_log_probs[start:end])
            tokens.append(sum(all_added[start:end]))
        shares = [count + bool(scored) for count, scored in zip(tokens, log_probs, strict=True)]
        rate = (time.perf_counter() - started) / (sum(shares) or 1)
        return list(map(Scores, log_probs, tokens, [rate * share for share in shares], errors))

    def _score(self, sequences: Sequences, budget: float) -> tuple[list[float], list[int]]:
        """For each sequence within the budget: its score, and the tokens that it had computed."""
        runtime, tree = self.runtime, self.tree
        all_tokens = _CACHED_FOR_EACH_NEW * runtime.pass_tokens + runtime.spec.max_tokens
        log_probs: list[float] = []
        added: list[int] = []
        while len(sequences.rows) and budget > 0:
            work = tree.begin(sequences, int(min(runtime.pass_tokens, budget)), all_tokens)
            answer = runtime(tree.plan(work)) if len(work.unscored) else _NOTHING
            log_probs += tree.finish(sequences, work, answer).tolist()
            added += work.added.tolist()
            budget -= work.added.sum()
            sequences = sequences._replace(rows=sequences.rows[len(work.last) :])
        return log_probs, added

    def _fault(self, request: ScoreRequest) -> str:
        """Why a request cannot be scored, if it cannot."""
        spec = self.runtime.spec
        if not request.context:
            return "a request needs at least one token of context"
        longest = len(request.context) + max(map(len, request.continuations), default=0)
        for limit in (spec.max_tokens, self.tree.capacity):
            if longest > limit:
                return f"{longest} tokens exceed the LLM's limit of {limit}"
        for tokens in (request.context, *request.continuations):
            if tokens and not 0 <= min(tokens) <= max(tokens) < spec.vocabulary_size:
                return f"token ids must be from 0 to {spec.vocabulary_size - 1}"
        return ""


def _flatten(requests: Sequence[ScoreRequest]) -> Sequences:
    tokens: list[int] = []
    rows = []
    for request in requests:
        context = len(tokens), len(tokens) + len(request.context)
        tokens += request.context
        for continuation in request.continuations:
            span = len(tokens), len(tokens) + len(continuation)
            rows.append((*context, *span, request.owner, max(0, request.public_tokens)))
            tokens += continuation
    return Sequences(np.array(tokens, np.int64), np.array(rows, SEQUENCE))
