"""The array types that models, ranking and storage exchange."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.int32]
TimeArray = NDArray[np.float64]  # In seconds.
