"""Reading Triton's requests and writing its responses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from numpy.typing import NDArray

from delayed_fusion.errors import BusyError, DelayedFusionError, RequestError

Request = Any
Response = Any


def repository_of(arguments: Mapping[str, str]) -> Path:
    return Path(arguments["model_repository"]).parent


def array(request: Request, name: str) -> NDArray[Any]:
    """An input. It is copied, because Triton takes its memory back after the call."""
    return np.array(triton.get_input_tensor_by_name(request, name).as_numpy())


def has(request: Request, name: str) -> bool:
    return triton.get_input_tensor_by_name(request, name) is not None


def scalar(request: Request, name: str) -> Any:
    """An input with one element, or None if it is optional and absent."""
    return array(request, name).item() if has(request, name) else None


def respond(**outputs: NDArray[Any] | str) -> Response:
    arrays = {
        name: np.array([[value.encode()]], object) if isinstance(value, str) else value
        for name, value in outputs.items()
    }
    return triton.InferenceResponse([triton.Tensor(*item) for item in arrays.items()])


def refuse(error: DelayedFusionError) -> Response:
    """An error for one request. An exception would fail its whole batch.

    A gRPC stream drops the code, so the message says whose fault it is too.
    """
    codes = triton.TritonError
    code = {RequestError: codes.INVALID_ARG, BusyError: codes.UNAVAILABLE}.get(
        type(error), codes.INTERNAL
    )
    return triton.InferenceResponse(error=codes(f"{type(error).__name__}: {error}", code))
