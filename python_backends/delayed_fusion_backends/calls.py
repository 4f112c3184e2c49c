"""Calls from one model to another, which Triton names BLS."""

import hmac
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from numpy.typing import NDArray

from delayed_fusion.acoustic.spec import EncoderInput
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import ModelError, RequestError, UnavailableError
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.search.protocol import EncoderShape
from delayed_fusion.wire import MODEL, unpack_error
from delayed_fusion_backends.board import Board
from delayed_fusion_backends.messages import SCORE_OUTPUTS, pack_requests, unpack_scores
from delayed_fusion_backends.streams import SequenceId
from delayed_fusion_backends.tensors import Request, text_tensor

_KEY = "delayed_fusion_key"


def is_internal(request: Request, board: Board) -> bool:
    """Whether one of our models made the request."""
    given = str(json.loads(request.parameters()).get(_KEY)).encode(errors="replace")
    return hmac.compare_digest(given, board.server["key"])


def check_internal(request: Request, board: Board) -> None:
    """A client that called an inner model itself would get past admission and fair turns."""
    if not is_internal(request, board):
        raise RequestError(f"this model serves only the server's own: call {MODEL!r}")


def call(
    board: Board,
    model: str,
    inputs: Mapping[str, NDArray[Any]],
    outputs: Sequence[str],
    **sequence: object,
) -> list[NDArray[Any]]:
    response = triton.InferenceRequest(
        model_name=model,
        inputs=[triton.Tensor(*item) for item in inputs.items()],
        requested_output_names=list(outputs),
        preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU),
        parameters={_KEY: board.server["key"].decode()},
        **sequence,
    ).exec()
    if response.has_error():
        known = unpack_error(message := response.error().message())
        if isinstance(known, UnavailableError):
            raise known
        raise ModelError(f"the model {model!r} failed: {known or message}")
    # Copies, so that Triton's shared memory is not held for as long as the arrays are.
    return [np.array(triton.get_output_tensor_by_name(response, n).as_numpy()) for n in outputs]


def end_sequence(board: Board, key: SequenceId) -> None:
    """Have Triton free the places that it holds for a sequence id. Both models refuse the call."""
    silence = np.zeros((1, 1), np.float32)
    inputs = {
        "frontend": {"AUDIO": silence},
        "beam_search": {"SAMPLES": silence, "CUT": text_tensor("")},
    }
    end = {"correlation_id": key, "flags": triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END}
    for model, tensors in inputs.items():
        with suppress(ModelError, UnavailableError):
            call(board, model, tensors, [], **end)


class RemoteEncoder:
    def __init__(self, board: Board, name: str, shape: EncoderShape) -> None:
        self._board, self._name = board, name
        self._outputs = shape.output_name, "FRAMES"
        self._meter = board.meter(f"a call to {name}")

    def __call__(self, window: EncoderInput) -> Floats:
        inputs = {"FEATURES": window.features[None], "LENGTH": np.full((1, 1), window.length, "i4")}
        with self._meter.working():
            output, frames = call(self._board, self._name, inputs, self._outputs)
        return output[0, : frames.item()]


class RemoteLlm:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._meter = board.meter("a call to llm")

    def __call__(self, requests: Sequence[ScoreRequest]) -> list[Scores]:
        with self._meter.working():
            return unpack_scores(*call(self._board, "llm", pack_requests(requests), SCORE_OUTPUTS))
