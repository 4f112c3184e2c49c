"""The `llm` model: scores the continuations of many streams in shared passes."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from delayed_fusion.errors import RequestError
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.llm.scorer import Scorer
from delayed_fusion.repository.loading import load_llm
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_backends import metrics
from delayed_fusion_backends.calls import check_internal
from delayed_fusion_backends.messages import pack_scores, unpack_requests
from delayed_fusion_backends.tensors import (
    Request,
    Response,
    array,
    own_board,
    refuse,
    repository_of,
    respond,
)

# A call ends after about this many passes, so that no urgent stream waits long for the next.
PASSES_A_CALL = 2


class LlmModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        self._score = self.open_scorer(repository, Manifest.read(repository))
        self._score.warm_up()
        self._board = own_board()
        self._counts = metrics.Counts(
            "llm_calls", "llm_tokens", "llm_cache_hits", "llm_cache_evictions"
        )
        self._gauges = metrics.Gauges()
        self._report()

    def open_scorer(self, repository: Path, manifest: Manifest) -> Scorer:
        return load_llm(repository, manifest).score

    def execute(self, requests: list[Request]) -> list[Response]:
        responses: dict[int, Response] = {}
        accepted: dict[int, list[ScoreRequest]] = {}
        for index, request in enumerate(requests):
            try:
                check_internal(request, self._board)
            except RequestError as error:
                responses[index] = refuse(error)
                continue
            inputs = (array(request, name) for name in ("TOKENS", "LENGTHS", "OWNER"))
            accepted[index] = unpack_requests(*inputs)
        scores = iter(self._answer([row for rows in accepted.values() for row in rows]))
        for index, rows in accepted.items():
            responses[index] = respond(**pack_scores(list(islice(scores, len(rows)))))
        return [responses[index] for index in range(len(requests))]

    def finalize(self) -> None:
        metrics.release()

    def _answer(self, rows: list[ScoreRequest]) -> list[Scores]:
        evictions = self._score.tree.evictions
        scores = self._score(rows, budget=PASSES_A_CALL * self._score.runtime.pass_tokens)
        computed = sum(answer.tokens for answer in scores)
        requested = sum(
            len(row.context) + sum(map(len, row.continuations[: len(answer.log_probs)]))
            for row, answer in zip(rows, scores, strict=True)
            if answer.log_probs
        )
        self._counts.add(
            llm_calls=bool(rows),
            llm_tokens=computed,
            llm_cache_hits=max(0, requested - computed),
            llm_cache_evictions=self._score.tree.evictions - evictions,
        )
        self._report()
        return scores

    def _report(self) -> None:
        self._counts.publish()
        self._gauges.set(llm_cache_use_ratio=len(self._score.tree) / self._score.tree.capacity)
