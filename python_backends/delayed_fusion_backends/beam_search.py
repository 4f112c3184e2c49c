"""The `beam_search` model."""

from collections.abc import Mapping, Sequence

import triton_python_backend_utils as triton
from pydantic import ValidationError

from delayed_fusion.errors import DelayedFusionError, ModelError, RequestError
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.repository import LLM, Manifest
from delayed_fusion.search.driver import drive
from delayed_fusion.search.fusion import Scoring
from delayed_fusion.stream import StreamDecoder
from delayed_fusion.wire import pack_update
from delayed_fusion_backends.messages import WindowMessage, pack_requests, unpack_scores
from delayed_fusion_backends.sequences import Sequences, starts
from delayed_fusion_backends.tensors import (
    Request,
    Response,
    array,
    refuse,
    repository_of,
    respond,
    scalar,
)


class BeamSearchModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        manifest = Manifest.read(repository)
        self._spec = manifest.acoustic
        self._tokenizer = (
            Tokenizer(repository / LLM, manifest.llm_spec) if manifest.llm_spec else None
        )
        self._nlm = manifest.load_nlm(repository)
        self._streams = Sequences[StreamDecoder](arguments)

    def execute(self, requests: list[Request]) -> list[Response]:
        responses = drive([self._step(request) for request in requests], _call_llm)
        for index, (request, error) in enumerate(zip(requests, responses, strict=True)):
            if isinstance(error, DelayedFusionError):
                self._streams.put(request, error)
                responses[index] = refuse(error)
        return responses

    def _step(self, request: Request) -> Scoring[Response]:
        try:
            message = WindowMessage.model_validate_json(scalar(request, "WINDOW"))
        except ValidationError:
            raise RequestError("WINDOW must come from the frontend: call 'transcribe'") from None
        if message.window is None:
            raise RequestError(message.refusal)
        if starts(request) and message.options:
            decoder = StreamDecoder(self._spec, message.options, self._tokenizer, self._nlm)
        else:
            decoder = self._streams.get(request)
        log_probs = array(request, "LOG_PROBS")[0, : scalar(request, "FRAMES")]
        update = yield from decoder.step(message.window, log_probs)
        self._streams.put(request, decoder)
        return respond(**pack_update(update))


def _call_llm(requests: Sequence[ScoreRequest]) -> list[Scores]:
    names = ["LOG_PROBS", "COST"]
    response = triton.InferenceRequest(
        model_name="llm",
        inputs=[triton.Tensor(*item) for item in pack_requests(requests).items()],
        requested_output_names=names,
        preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU),
    ).exec()
    if response.has_error():
        raise ModelError(f"the LLM failed: {response.error().message()}")
    outputs = (triton.get_output_tensor_by_name(response, name).as_numpy() for name in names)
    return unpack_scores(requests, *outputs)
