"""The `llm` model."""

from collections.abc import Mapping
from itertools import islice

from delayed_fusion.errors import RequestError
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion_backends import metrics
from delayed_fusion_backends.messages import pack_scores, unpack_requests
from delayed_fusion_backends.tensors import (
    Request,
    Response,
    array,
    has,
    refuse,
    repository_of,
    respond,
)


class LlmModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._score = LanguageModel.from_repository(repository_of(arguments)).score
        self._score.warm_up()
        self._report(calls=0, computed=0, requested=0, evictions=0)

    def execute(self, requests: list[Request]) -> list[Response]:
        responses: dict[int, Response] = {}
        accepted: dict[int, list[ScoreRequest]] = {}
        for index, request in enumerate(requests):
            try:
                owners = array(request, "OWNER") if has(request, "OWNER") else None
                rows = unpack_requests(array(request, "TOKENS"), array(request, "LENGTHS"), owners)
                for row in rows:
                    self._score.check(row)
                accepted[index] = rows
            except RequestError as error:
                responses[index] = refuse(error)
        scores = iter(self._answer([row for rows in accepted.values() for row in rows]))
        for index, rows in accepted.items():
            log_probs, cost = pack_scores(list(islice(scores, len(rows))))
            responses[index] = respond(LOG_PROBS=log_probs, COST=cost)
        return [responses[index] for index in range(len(requests))]

    def finalize(self) -> None:
        metrics.release()

    def _answer(self, rows: list[ScoreRequest]) -> list[Scores]:
        evictions = self._score.tree.evictions
        scores = self._score(rows)
        self._report(
            calls=1,
            computed=sum(answer.tokens for answer in scores),
            requested=sum(len(row.context) + sum(map(len, row.continuations)) for row in rows),
            evictions=self._score.tree.evictions - evictions,
        )
        return scores

    def _report(self, calls: int, computed: int, requested: int, evictions: int) -> None:
        metrics.count(
            llm_calls=calls,
            llm_tokens=computed,
            llm_cache_hits=max(0, requested - computed),
            llm_cache_evictions=evictions,
        )
        tree = self._score.tree
        metrics.metric("llm_cache_use_ratio").set(len(tree) / tree.capacity)
