"""The `llm` model."""

from collections.abc import Mapping
from itertools import islice

from delayed_fusion.errors import RequestError
from delayed_fusion.llm.language_model import LanguageModel
from delayed_fusion.llm.request import ScoreRequest
from delayed_fusion_backends.messages import pack_scores, unpack_requests
from delayed_fusion_backends.tensors import Request, Response, array, has, refuse, repository_of, respond


class LlmModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        gpu = int(arguments["model_instance_device_id"])
        self._score = LanguageModel.from_repository(repository_of(arguments), gpu).score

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
        scores = iter(self._score([row for rows in accepted.values() for row in rows]))
        for index, rows in accepted.items():
            log_probs, cost = pack_scores(list(islice(scores, len(rows))))
            responses[index] = respond(LOG_PROBS=log_probs, COST=cost)
        return [responses[index] for index in range(len(requests))]
