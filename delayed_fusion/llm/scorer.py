"""Answers many streams' requests with as few forward passes as fit."""

import time
from collections.abc import Sequence
from typing import Protocol

from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError
from delayed_fusion.llm.request import ScoreRequest, Scores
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
    """The cache only saves work: a score never depends on what was asked before."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.tree = TokenTree(runtime.slots)
        self.passes = 0

    def warm_up(self) -> None:
        """Run passes of the usual sizes, so that no stream waits for a kernel or a CUDA graph."""
        runtime, tokens = self.runtime, 8
        while tokens <= min(runtime.pass_tokens, runtime.spec.max_tokens - 1):
            self([ScoreRequest([runtime.spec.start_token], [[0] * tokens], owner=-tokens)])
            tokens += max(16, tokens // 3)

    def check(self, request: ScoreRequest) -> None:
        spec = self.runtime.spec
        if not request.context:
            raise RequestError("an LLM request needs at least one token of context")
        longest = len(request.context) + max(map(len, request.continuations), default=0)
        if longest > spec.max_tokens:
            raise RequestError(f"{longest} tokens exceed the LLM's limit of {spec.max_tokens}")
        for tokens in (request.context, *request.continuations):
            if tokens and not 0 <= min(tokens) <= max(tokens) < spec.vocabulary_size:
                raise RequestError(f"token ids must be from 0 to {spec.vocabulary_size - 1}")

    def __call__(self, requests: Sequence[ScoreRequest]) -> list[Scores]:
        started = time.perf_counter()
        for request in requests:
            self.check(request)
        log_probs: list[list[float]] = [[] for _ in requests]
        tokens = [0] * len(requests)
        batch = _Batch(self)
        try:
            for index, request in enumerate(requests):
                context: list[Node] = []
                for continuation in request.continuations:
                    length = len(continuation) + (0 if context else len(request.context))
                    if not batch.has_room(length):
                        batch.run()
                        batch, context = _Batch(self), []
                    context = context or batch.walk([], request.context, request.owner)
                    tokens[index] += batch.add(context, continuation, log_probs[index])
            batch.run()
        finally:
            self.tree.touch(list(batch.nodes))
        rate = (time.perf_counter() - started) / (sum(tokens) + len(requests) or 1)
        return [Scores(p, n, rate * (n + 1)) for p, n in zip(log_probs, tokens, strict=True)]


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

    def walk(self, path: list[Node], tokens: Sequence[int], owner: int = 0) -> list[Node]:
        longer = self._scorer.tree.extend(path, tokens, owner)
        self.nodes.update(dict.fromkeys(longer[len(path) :]))
        return longer

    def add(self, context: list[Node], continuation: Sequence[int], answers: list[float]) -> int:
        """Queue a continuation, and return how many tokens it adds to the pass."""
        scored = self.walk(context, continuation)[len(context) :]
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
            self._scorer.passes += 1
            for node in self._new:
                node.computed = True
            for node, log_prob in zip(self._unscored, log_probs.tolist(), strict=True):
                node.log_prob = log_prob
        for nodes, answers in self._answers:
            answers.append(sum(node.log_prob or 0.0 for node in nodes))
        self._scorer.tree.touch(list(self.nodes))
