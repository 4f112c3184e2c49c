"""Reading Triton's requests and writing its responses."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from numpy.typing import NDArray

from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.wire import grpc_status, pack_error
from delayed_fusion_backends.board import Board

Request = Any
Response = Any


def repository_of(arguments: Mapping[str, str]) -> Path:
    return Path(arguments["model_repository"]).parent


def instance_of(arguments: Mapping[str, str]) -> int:
    """Which of its model's processes this is, from 0."""
    return int(arguments["model_instance_name"].rpartition("_")[2])


def own_board() -> Board:
    """Triton starts each Python model as a child process."""
    return Board(os.getppid())


def array(request: Request, name: str) -> NDArray[Any]:
    """An input. It is copied, because Triton takes its memory back with the request."""
    return np.array(borrowed(request, name))


def borrowed(request: Request, name: str) -> NDArray[Any]:
    """An input, in shared memory that lasts only as long as `request` is kept."""
    found: NDArray[Any] = triton.get_input_tensor_by_name(request, name).as_numpy()
    return found


def scalar(request: Request, name: str) -> Any:
    """An input with one element, or None if it is optional and absent."""
    tensor = triton.get_input_tensor_by_name(request, name)
    return None if tensor is None else tensor.as_numpy().item()


def parameter(request: Request, name: str) -> Any:
    """One of the request's own parameters, or None."""
    try:
        return json.loads(request.parameters() or "{}").get(name)
    except ValueError:
        raise RequestError("the request's parameters are not valid text") from None


def starts(request: Request) -> bool:
    return bool(request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START)


def ends(request: Request) -> bool:
    return bool(request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)


def text_tensor(text: str) -> NDArray[Any]:
    return np.array([[text.encode()]], object)


def bytes_tensor(text: str) -> NDArray[np.uint8]:
    """For our own models. Triton packs and unpacks a tensor of strings in Python, slowly."""
    return np.frombuffer(text.encode() or b" ", np.uint8)[None]


def respond(**outputs: NDArray[Any]) -> Response:
    return triton.InferenceResponse([triton.Tensor(*item) for item in outputs.items()])


def refuse(error: DelayedFusionError) -> Response:
    """An error for one request. An exception would fail its whole batch."""
    status = getattr(triton.TritonError, grpc_status(error).replace("ARGUMENT", "ARG"))
    return triton.InferenceResponse(error=triton.TritonError(pack_error(error), status))


class Reply:
    """Answers a request after `execute` has returned, so that it holds up no other request."""

    def __init__(self, request: Request) -> None:
        self._sender = request.get_response_sender()

    def __call__(self, response: Response) -> None:
        self._sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
