"""One level of a lazy multiscale layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.slide.pyramid import indexed_box

_MOST_PIXELS = 8192**2
"""Twice an 8K screen."""


class LazyLevel:
    """An array-like that draws only what is asked for."""

    ndim = 2

    def __init__(self, shape: tuple[int, int], dtype: type[np.generic]) -> None:
        self.shape, self.size, self.dtype = shape, shape[0] * shape[1], np.dtype(dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:, :], dtype)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        box, within = indexed_box(key, self.shape)
        return self.read(box)[within]

    def read(self, box: Box) -> NDArray[Any]:
        if box.width * box.height > _MOST_PIXELS:
            raise PlutoError("That is too much of the overlay to draw at once. Export the results instead.")
        return self.draw(box)

    def draw(self, box: Box) -> NDArray[Any]:
        """The box is in this level's pixels."""
        raise NotImplementedError
