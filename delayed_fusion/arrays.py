"""Names for the array types that stages hand each other."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Float64s = NDArray[np.float64]
Ints = NDArray[np.int64]
Int32s = NDArray[np.int32]
