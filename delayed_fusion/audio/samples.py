"""Takes samples as a caller has them: as an array, or as a microphone's bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.container import SIGNATURE
from delayed_fusion.errors import AudioError

Bytes = bytes | bytearray | memoryview
Piece = Floats | Bytes
"""Mono samples: an array of floats or signed integers, or 16-bit little-endian PCM."""


def as_samples(piece: object) -> Floats:
    """As float32, with integers scaled to the range from -1 to 1."""
    if isinstance(piece, Bytes):
        if len(data := bytes(piece)) % 2:
            raise AudioError(f"16-bit PCM has an even number of bytes, and this has {len(data)}")
        piece = np.frombuffer(data, "<i2")
    if not isinstance(piece, np.ndarray) or piece.ndim != 1 or piece.dtype.kind not in "fi":
        found = type(piece).__name__
        if isinstance(piece, np.ndarray):
            found = f"{piece.dtype} {list(piece.shape)}"
        raise AudioError(
            "expected mono samples as 16-bit PCM bytes, or as a float or signed integer array"
            f" of shape [n], got {found}"
        )
    return _scaled(piece)


class Pieces:
    """The pieces of one stream. Bytes may be cut anywhere, as a socket cuts them."""

    def __init__(self) -> None:
        self._odd_byte = b""
        self._is_first = True

    def samples(self, piece: object) -> Floats:
        if not isinstance(piece, Bytes):
            return as_samples(piece)
        data = self._odd_byte + bytes(piece)
        if self._is_first and SIGNATURE.match(data):
            raise AudioError("these are a file's bytes, and not PCM: pass them whole, or the file")
        whole = len(data) - len(data) % 2
        self._odd_byte, self._is_first = data[whole:], self._is_first and not data
        return _scaled(np.frombuffer(data, "<i2", whole // 2))


def _scaled(piece: NDArray[Any]) -> Floats:
    """A copy, so that the caller may use its buffer again."""
    samples = piece.astype(np.float32)
    if piece.dtype.kind == "i":
        samples *= 2.0 ** (1 - 8 * piece.itemsize)
    return samples
