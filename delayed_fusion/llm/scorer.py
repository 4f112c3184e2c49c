"""Answers many streams' requests with as few forward passes as fit."""

import time
from collections.abc import Sequence
from math import inf
from typing import Protocol

from delayed_fusion.arrays import Floats
from delayed_fusion.llm.request import PUBLIC, ScoreRequest, Scores
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.llm.tree import Node, Step, TokenTree, plan


class Runtime(Protocol):
    """Runs the model and owns the tensors of `slots` cached tokens."""

    spec: LlmSpec
    slots: int
    pass_tokens: int
    """New tokens past which another pass is cheaper: attention is quadratic in a pass's size."""

    def __call__(self, step: Step) -> Floats:
        """Store the new tokens in their slots, and return each edge's log-probability."""


class Scorer:
    """Scores requests over a cache, which only saves work: no score depends on what is in it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.tree = TokenTree(runtime.slots)

    def warm_up(self) -> None:
        """Run passes of the usual sizes, so that no stream waits for a kernel or a CUDA graph."""
        runtime, tokens = self.runtime, 8
        while tokens <= min(runtime.pass_tokens, runtime.spec.max_tokens - 1):
            self([ScoreRequest([runtime.spec.start_token], [[0] * tokens], owner=-tokens)])
            tokens += max(16, tokens // 3)

    def __call__(self, requests: Sequence[ScoreRequest], budget: float = inf) -> list[Scores]:
        """Answer in order, and leave the rest unscored once `budget` tokens have been computed."""
        started = time.perf_counter()
        errors = list(map(self._fault, requests))
        log_probs: list[list[float]] = [[] for _ in requests]
        tokens = [0] * len(requests)
        batch = _Batch(self)
        try:
            for index, request in enumerate(requests):
                context: list[Node] = []
                for continuation in () if errors[index] else request.continuations:
                    if budget <= 0:
                        break
                    length = len(continuation) + (0 if context else len(request.context))
                    if not batch.has_room(length):
                        batch.run()
                        batch, context = _Batch(self), []
                    context = context or batch.walk_context(request)
                    added = batch.add(context, continuation, request.owner, log_probs[index])
                    tokens[index] += added
                    budget -= added
            batch.run()
        finally:
            self.tree.touch(list(batch.nodes))
        shares = [count + bool(scored) for count, scored in zip(tokens, log_probs, strict=True)]
        rate = (time.perf_counter() - started) / (sum(shares) or 1)
        return list(map(Scores, log_probs, tokens, [rate * share for share in shares], errors))

    def _fault(self, request: ScoreRequest) -> str:
        """Why a request cannot be scored, if it cannot."""
        spec = self.runtime.spec
        if not request.context:
            return "a request needs at least one token of context"
        longest = len(request.context) + max(map(len, request.continuations), default=0)
        if longest > spec.max_tokens:
            return f"{longest} tokens exceed the LLM's limit of {spec.max_tokens}"
        for tokens in (request.context, *request.continuations):
            if tokens and not 0 <= min(tokens) <= max(tokens) < spec.vocabulary_size:
                return f"token ids must be from 0 to {spec.vocabulary_size - 1}"
        return ""


class _Batch:
    """The sequences of one forward pass. Dictionaries serve as ordered sets."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self.nodes: dict[Node, None] = {}
        self._parents: dict[Node, None] = {}
        self._unscored: dict[Node, None] = {}
        self._new: list[Node] = []
        self._answers: list[tuple[list[Node], list[float]]] = []

    def has_room(self, tokens: int) -> bool:
        runtime = self._scorer.runtime
        return len(self._new) < runtime.pass_tokens and len(self.nodes) + tokens <= runtime.slots

    def walk_context(self, request: ScoreRequest) -> list[Node]:
        public = self._walk([], request.context[: request.public_tokens], PUBLIC)
        return self._walk(public, request.context[request.public_tokens :], request.owner)

    def add(
        self, context: list[Node], continuation: Sequence[int], owner: int, answers: list[float]
    ) -> int:
        """Queue a continuation, and return how many tokens it adds to the pass."""
        scored = self._walk(context, continuation, owner)[len(context) :]
        self._answers.append((scored, answers))
        unscored = [node for node in scored if node.log_prob is None]
        self._unscored.update(dict.fromkeys(unscored))
        missing = []
        node = unscored[-1].parent if unscored else None
        while node and node not in self._parents:
            missing.append(node)
            node = node.parent
        self._parents.update(dict.fromkeys(reversed(missing)))
        new = [node for node in missing if not node.computed]
        self._new += new
        return len(new)

    def run(self) -> None:
        if self._unscored:
            log_probs = self._scorer.runtime(plan(list(self._parents), list(self._unscored)))
            for node in self._new:
                node.computed = True
            for node, log_prob in zip(self._unscored, log_probs.tolist(), strict=True):
                node.log_prob = log_prob
        for nodes, answers in self._answers:
            answers.append(sum(node.log_prob or 0.0 for node in nodes))
        self._scorer.tree.touch(list(self.nodes))

    def _walk(self, path: list[Node], tokens: Sequence[int], owner: int) -> list[Node]:
        longer = self._scorer.tree.extend(path, tokens, owner)
        self.nodes.update(dict.fromkeys(longer[len(path) :]))
        return longer
