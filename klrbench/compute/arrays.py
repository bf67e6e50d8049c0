"""Type aliases for array annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type FloatArray = NDArray[np.floating[Any]]
type FloatType = type[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
