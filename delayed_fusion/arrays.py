"""Names for the array types that stages hand each other."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Float64s = NDArray[np.float64]
Ints = NDArray[np.int64]
Int32s = NDArray[np.int32]


def quantile(values: list[float], share: float) -> float:
    """As `np.quantile`, which takes twenty times as long over the few values of one window."""
    ordered, place = sorted(values), share * (len(values) - 1)
    below, above = ordered[int(place)], ordered[min(int(place) + 1, len(values) - 1)]
    return below + (above - below) * (place % 1)
