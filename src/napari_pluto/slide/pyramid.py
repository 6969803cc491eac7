"""A slide as lazy arrays for a viewer, each level half the one before."""

from typing import Any

import dask.array
import numpy as np

from napari_pluto.arrays import Pixels
from napari_pluto.geometry import Box
from napari_pluto.slide.slide import Slide

_COARSEST_SIDE = 1024
_CHUNK = 512


def halved_shapes(height: int, width: int) -> list[tuple[int, int]]:
    shapes = [(height, width)]
    while len(shapes) < 2 or max(shapes[-1]) > _COARSEST_SIDE:
        shapes.append((max(1, shapes[-1][0] // 2), max(1, shapes[-1][1] // 2)))
    return shapes if shapes[0] != shapes[1] else shapes[:1]


def dask_pyramid(slide: Slide) -> list[Any]:
    """Levels that the file lacks are made from the next finer one, which keeps every zoom step cheap."""
    arrays = []
    for height, width in halved_shapes(slide.height, slide.width):
        native = [level for level in slide.levels if abs(level.width - width) <= 0.02 * width]
        level = _LevelArray(slide, *((native[0].height, native[0].width) if native else (height, width)))
        # Unlike from_zarr, an inlined and unnamed array costs little at each read.
        meta = np.empty((0, 0, 0), np.uint8)
        arrays.append(dask.array.from_array(level, (_CHUNK, _CHUNK, 3), name=False, meta=meta, inline_array=True))
    return arrays


class _LevelArray:
    dtype = np.dtype(np.uint8)
    ndim = 3

    def __init__(self, slide: Slide, height: int, width: int) -> None:
        self._slide = slide
        self.shape = (height, width, 3)

    def __getitem__(self, key: tuple[int | slice, ...]) -> Pixels:
        box, within = indexed_box(key, self.shape)
        if not box.width or not box.height:
            return np.empty((int(box.height), int(box.width), 3), np.uint8)[within]
        on_slide = box.scaled(self._slide.width / self.shape[1], self._slide.height / self.shape[0])
        return self._slide.read_resized(on_slide, int(box.width), int(box.height))[within]


def indexed_box(key: Any, shape: tuple[int, ...]) -> tuple[Box, tuple[Any, ...]]:
    """The box that a numpy index of integers and slices touches, and the same index within that box."""
    key = (*(key if isinstance(key, tuple) else (key,)), slice(None), slice(None))[: len(shape)]
    edges: list[tuple[int, int]] = []
    within: list[Any] = []
    for index, length in zip(key[:2], shape, strict=False):
        taken = range(length)[slice(None) if index is Ellipsis else index]
        if isinstance(taken, range):
            edges.append((min(taken[0], taken[-1]), max(taken[0], taken[-1]) + 1) if taken else (0, 0))
            within.append(slice(None, None, taken.step))
        else:
            edges.append((taken, taken + 1))
            within.append(0)
    (top, bottom), (left, right) = edges
    return Box(left, top, right, bottom), (*within, *key[2:])
