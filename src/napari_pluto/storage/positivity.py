"""A nucleus's grade, from one of its measurements. It is a field apart from its type."""

import numpy as np
from numpy.typing import NDArray

from napari_pluto.arrays import Floats

Thresholds = tuple[float, float, float]
"""The least value of the graded measurement in a 1+, a 2+ and a 3+ nucleus."""
Grades = NDArray[np.int8]
GRADE_NAMES = ("Negative", "1+", "2+", "3+")
USUAL_THRESHOLDS: Thresholds = (0.2, 0.4, 0.6)


def grades(values: Floats, thresholds: Thresholds) -> Grades:
    """0 for negative, 1 to 3 for 1+ to 3+, and -1 for what is not measured."""
    found = -np.isnan(values).view(np.int8)
    for threshold in thresholds:
        found += (values >= threshold).view(np.int8)
    return found
