"""Type aliases for the arrays that the package uses."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Zero-based level codes; -1 marks a value that is not a level.
Codes = NDArray[np.int32]

EPSILON = float(np.finfo(np.float64).eps)
