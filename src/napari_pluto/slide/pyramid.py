"""A slide as lazy arrays for a viewer, each level half the one before."""

import io
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any

import dask.array
import numpy as np
from PIL import Image, ImageCms

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import Box
from napari_pluto.slide.slide import LARGE_PIXELS, Level, Slide, level_for, require_readable, resample

_COARSEST_SIDE = 1024
_CHUNK = 512
_MOST_REDUCTION = 4.1
_SKETCH_SIDE = 16
_SKETCH_SAMPLE = 32
_BLANK_GREY = 225


def halved_shapes(height: int, width: int) -> list[tuple[int, int]]:
    shapes = [(height, width)]
    while len(shapes) < 2 or max(shapes[-1]) > _COARSEST_SIDE:
        shapes.append((max(1, shapes[-1][0] // 2), max(1, shapes[-1][1] // 2)))
    return shapes if shapes[0] != shapes[1] else shapes[:1]


def dask_pyramid(slide: Slide, to_srgb: bool = False) -> list[Any]:
    """Levels that the file lacks are made from the next finer one, which keeps every zoom step cheap.

    While a slide `needs_overview`, its coarse levels are only a blurred sketch.
    `to_srgb` applies the slide's ICC profile, if it has one.
    """
    transform = srgb_transform(slide) if to_srgb and slide.icc_profile else None
    # What to enlarge where a finer level would be too much to read: next after each level, and last a sketch.
    coarser = dict(zip(slide.levels, (*slide.levels[1:], _sketch(slide.levels[-1])), strict=True))
    arrays = []
    for height, width in halved_shapes(slide.height, slide.width):
        native = [level for level in slide.levels if abs(level.width - width) <= 0.02 * width]
        source = native[0] if native else level_for(slide.levels, slide.width / width)
        if source.width * source.height > LARGE_PIXELS and source.width / width > _MOST_REDUCTION:
            source = coarser[source]
        level = _LevelArray(source, *((source.height, source.width) if native else (height, width)), transform)
        # Unlike from_zarr, an inlined and unnamed array costs little at each read.
        meta = np.empty((0, 0, 0), np.uint8)
        array = dask.array.from_array(level, (_CHUNK, _CHUNK, 3), name=False, meta=meta, inline_array=True)
        arrays.append(_GuardedArray.of(array))
    return arrays


class _GuardedArray(dask.array.Array):
    """Refuses to compute too much of itself. Each chunk is small, so the slide's own guard would never notice."""

    @classmethod
    def of(cls, array: Any) -> Any:
        return cls(array.dask, array.name, array.chunks, meta=array._meta)

    def __getitem__(self, index: Any) -> Any:
        return self.of(super().__getitem__(index))

    def transpose(self, *axes: Any) -> Any:
        return self.of(super().transpose(*axes))

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self.of(super().astype(dtype, **options))

    def __dask_keys__(self) -> Any:
        require_readable(*sorted((1, 1, *self.shape))[-2:])
        return super().__dask_keys__()


class _LevelArray:
    dtype = np.dtype(np.uint8)
    ndim = 3

    def __init__(self, source: Level, height: int, width: int, transform: Callable[[Pixels], Pixels] | None) -> None:
        self._source = source
        self._transform = transform
        self.shape = (height, width, 3)

    def __getitem__(self, key: tuple[int | slice, ...]) -> Pixels:
        box, within = indexed_box(key, self.shape)
        if not box.width or not box.height:
            return np.empty((int(box.height), int(box.width), 3), np.uint8)[within]
        on_source = box.scaled(self._source.width / self.shape[1], self._source.height / self.shape[0])
        pixels = resample(self._source, on_source, int(box.width), int(box.height))
        return (self._transform(pixels) if self._transform else pixels)[within]


def srgb_transform(slide: Slide) -> Callable[[Pixels], Pixels]:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(slide.icc_profile or b""))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(profile))
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent)
    except (OSError, ValueError, ImageCms.PyCMSError) as error:
        raise PlutoError(
            f"{slide.path.name} has a damaged colour profile ({one_line(error)}). View it in its raw colours."
        ) from error
    return lambda pixels: np.asarray(transform.apply(Image.fromarray(pixels)))


def _sketch(level: Level) -> Level:
    """A level's colour at a few evenly spread places, or plain grey if even that would be slow."""

    @cache
    def colours() -> Pixels:
        pixels = np.full((_SKETCH_SIDE, _SKETCH_SIDE, 3), _BLANK_GREY, np.uint8)
        for row, column in product(range(_SKETCH_SIDE if level.piecewise else 0), repeat=2):
            y, x = int((row + 0.5) * level.height / _SKETCH_SIDE), int((column + 0.5) * level.width / _SKETCH_SIDE)
            rows, columns = (
                slice(y, min(level.height, y + _SKETCH_SAMPLE)),
                slice(x, min(level.width, x + _SKETCH_SAMPLE)),
            )
            pixels[row, column] = level.read(rows, columns).mean(axis=(0, 1))
        return pixels

    return Level(_SKETCH_SIDE, _SKETCH_SIDE, lambda rows, columns: colours()[rows, columns])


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
