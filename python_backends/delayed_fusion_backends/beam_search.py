"""The `beam_search` model."""

import time
from collections.abc import Mapping, Sequence

import triton_python_backend_utils as triton
from pydantic import ValidationError

from delayed_fusion.errors import BusyError, DelayedFusionError, ModelError, RequestError
from delayed_fusion.joint.search import warm_up
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.repository import LLM, Manifest
from delayed_fusion.search.beam_search import compile_search
from delayed_fusion.search.driver import drive
from delayed_fusion.search.text_scorer import Scoring
from delayed_fusion.stream import StreamDecoder
from delayed_fusion.wire import pack_update
from delayed_fusion_backends import metrics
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
        self._manifest = manifest = Manifest.read(repository)
        self._tokenizer = (
            Tokenizer(repository / LLM, manifest.llm_spec) if manifest.llm_spec else None
        )
        self._nlm = manifest.load_nlm(repository)
        self._attention = manifest.load_attention_decoder(repository)
        # The frontend enforces the limit. A chunk that it took may wait for the encoder.
        self._streams = Sequences[StreamDecoder](2 * manifest.deployment.max_idle_seconds)
        self._newest = 0.0
        metrics.count(chunks_answered=0)
        metrics.finalization_delay()
        compile_search()
        if self._attention:
            warm_up(manifest.acoustic.vocabulary, self._attention)

    def execute(self, requests: list[Request]) -> list[Response]:
        responses = drive([self._step(request) for request in requests], _call_llm)
        for index, (request, error) in enumerate(zip(requests, responses, strict=True)):
            if isinstance(error, DelayedFusionError):
                self._streams.put(request, error)
                responses[index] = refuse(error)
        metrics.metric("last_window_timestamp_seconds").set(self._newest)
        metrics.count(chunks_answered=len(requests))
        return responses

    def finalize(self) -> None:
        self._streams.close()
        metrics.release()

    def _step(self, request: Request) -> Scoring[Response]:
        try:
            message = WindowMessage.model_validate_json(scalar(request, "WINDOW"))
        except ValidationError:
            raise RequestError("WINDOW must come from the frontend: call 'transcribe'") from None
        if (window := message.window) is None:
            raise (BusyError if message.busy else RequestError)(message.refusal)
        self._newest = max(self._newest, min(message.made_at, time.time()))
        if starts(request) and message.options:
            options = self._manifest.resolve(message.options)
            models = self._tokenizer, self._nlm, self._attention
            decoder = StreamDecoder(self._manifest.acoustic, options, *models)
        else:
            decoder = self._streams.get(request)
        log_probs = array(request, "LOG_PROBS")[0, : scalar(request, "FRAMES")]
        memories = array(request, "MEMORY")[0] if self._attention else None
        update = yield from decoder.step(window, log_probs, memories)
        self._streams.put(request, decoder)
        if decoder.options.stream:
            now = window.received / SAMPLE_RATE + time.time() - message.made_at
            for word in update.words:
                metrics.finalization_delay().observe(now - word.end)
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
