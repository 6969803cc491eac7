"""Names for the arrays that cross module borders. Images are (row, column[, channel])."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # (H, W, 3), RGB
Labels = NDArray[np.integer[Any]]  # (H, W); 0 is background
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
