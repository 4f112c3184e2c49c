"""Calls from one model to another, which Triton names BLS."""

import hmac
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from numpy.typing import NDArray

from delayed_fusion.acoustic.encoder import Graph
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import DelayedFusionError, ModelError, RequestError, UnavailableError
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.repository.layout import batcher_of
from delayed_fusion.search.protocol import EncoderShape
from delayed_fusion.wire import MODEL, unpack_error
from delayed_fusion_backends.board import Board
from delayed_fusion_backends.messages import (
    ENCODER_OUTPUTS,
    SCORE_OUTPUTS,
    pack_requests,
    pack_windows,
    unpack_outputs,
    unpack_scores,
)
from delayed_fusion_backends.streams import SequenceId
from delayed_fusion_backends.tensors import Request, bytes_tensor


def check_internal(request: Request, board: Board) -> None:
    """Refuse a client's own call to an inner model, which would get past admission."""
    if not hmac.compare_digest(request.request_id().encode(), board.server["key"]):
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
        request_id=(key := board.server["key"].decode()),
        **sequence,
    ).exec()
    if response.has_error():
        known = unpack_error(message := response.error().message().replace(key, "ours"))
        if isinstance(known, UnavailableError):
            raise known
        raise ModelError(f"the model {model!r} failed: {known or message}")
    # Copies, so that Triton's shared memory is not held for as long as the arrays are.
    return [np.array(triton.get_output_tensor_by_name(response, n).as_numpy()) for n in outputs]


def end_sequence(board: Board, key: SequenceId, searched: bool) -> None:
    """Have Triton free the places that it holds for a sequence id. Both models refuse the call."""
    end = {"correlation_id": key, "flags": triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END}
    silence = np.zeros((1, 1), np.float32)
    with suppress(ModelError, UnavailableError):
        call(board, "frontend", {"AUDIO": silence}, ["CUT"], **end)
    if searched:
        with suppress(ModelError, UnavailableError):
            call(
                board,
                "beam_search",
                {"SAMPLES": silence, "CUT": bytes_tensor("")},
                ["ANSWER"],
                **end,
            )


def remote_graph(board: Board, name: str, shape: EncoderShape) -> Graph:
    outputs = shape.output_name, "FRAMES"
    return lambda features, lengths: call(
        board, name, {"FEATURES": features, "LENGTH": lengths}, outputs
    )


class RemoteEncoder:
    def __init__(self, board: Board, name: str) -> None:
        self._board, self._batcher = board, batcher_of(name)
        self._meter = board.meter(f"a call to {name}", queues=True)

    def __call__(self, windows: Sequence[Floats], due: float) -> list[Floats | DelayedFusionError]:
        with self._meter.working():
            inputs = pack_windows(windows, due)
            return unpack_outputs(*call(self._board, self._batcher, inputs, ENCODER_OUTPUTS))


class RemoteLlm:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._meter = board.meter("a call to llm", queues=True)

    def __call__(self, requests: Sequence[ScoreRequest]) -> list[Scores]:
        with self._meter.working():
            return unpack_scores(*call(self._board, "llm", pack_requests(requests), SCORE_OUTPUTS))
