"""Making reduced levels show what level 0 shows: in its colours, without padding and without holes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import numpy as np

from napari_pluto.arrays import Mask, Pixels
from napari_pluto.geometry import Box
from napari_pluto.slide.formats.chunks import cut_span
from napari_pluto.slide.formats.likeness import MOST_COMPARED_REDUCTION, is_reduction
from napari_pluto.slide.slide import Level, resample

Size = tuple[int, int]
"""A width and a height."""
_COMPARED_SIDE = 128
_ROUNDING = 2
"""Writers round a level's size up or down, some at every step."""


@dataclass(frozen=True)
class TiledLevel:
    level: Level
    tile: Size
    stored: Callable[[], Mask]
    """Which tiles the file holds, by row and column."""
    downsample: float | None = None
    """What the file says that it is, apart from the level's size."""


def unpadded_size(full: Size, stored: Size, tile: Size, downsample: float) -> Size | None:
    """The part of a level that shows the slide, or None if it stops short of the slide's edge.

    A downsample that whole tiles do not explain is a writer's default, and the level's size is believed.
    """
    if all(abs(have - side / downsample) <= _ROUNDING for have, side in zip(stored, full, strict=True)):
        return stored
    is_whole_tiles = not (stored[0] % tile[0] or stored[1] % tile[1])
    if abs(downsample - round(downsample)) <= 0.01 * downsample:
        downsample = round(downsample)
    elif not is_whole_tiles:
        return stored
    excess = [have - side / downsample for have, side in zip(stored, full, strict=True)]
    if downsample <= 1 or max(map(abs, excess)) <= _ROUNDING or any(map(float.__ge__, map(abs, excess), tile)):
        return stored
    if min(excess) < -_ROUNDING:
        return None if is_whole_tiles and not _is_plain_reduction(full, stored) else stored
    width, height = (min(have, max(1, round(side / downsample))) for have, side in zip(stored, full, strict=True))
    return width, height


def without_padding(levels: Sequence[TiledLevel]) -> list[TiledLevel]:
    full, kept = _size(levels[0]), [levels[0]]
    for each in levels[1:]:
        finer = kept[-1].level
        downsamples = [each.downsample] if each.downsample else _downsamples(full, each, full[0] / finer.width)
        sizes = dict.fromkeys(unpadded_size(full, _size(each), each.tile, factor) for factor in downsamples)
        if readings := [replace(each.level, width=size[0], height=size[1]) for size in sizes if size]:
            alike = (level for level in readings if len(readings) > 1 and is_reduction(finer, level))
            kept.append(replace(each, level=next(alike, readings[0])))
    return kept


def _size(tiled: TiledLevel) -> Size:
    return tiled.level.width, tiled.level.height


def _is_plain_reduction(full: Size, size: Size) -> bool:
    factor = max(1, round(max(full) / max(size)))
    return all(abs(side / factor - have) <= _ROUNDING for side, have in zip(full, size, strict=True))


def _downsamples(full: Size, tiled: TiledLevel, finer_downsample: float) -> list[float]:
    """Those that explain a level's size, as it is or as a power of two that was rounded up to whole tiles."""
    own = full[0] / tiled.level.width
    padded = [
        factor
        for factor in (2**power for power in range(1, 20) if 2**power > 1.5 * finer_downsample)
        if _size(tiled)
        == tuple(math.ceil(side // factor / step) * step for side, step in zip(full, tiled.tile, strict=True))
    ]
    padded[1:] = [factor for factor in padded[1:] if factor <= MOST_COMPARED_REDUCTION * finer_downsample]
    return [own, *padded] if not padded or _is_plain_reduction(full, _size(tiled)) else [*padded, own]


def in_the_same_colours(levels: Sequence[TiledLevel]) -> list[TiledLevel]:
    """The levels up to the first whose middle has other colours than the one before it.

    libvips converts a JPEG 2000 pyramid to YCbCr once more at each level, which cannot be undone exactly.
    """
    kept = [levels[0]]
    for each in levels[1:]:
        left, top = (max(0, side - _COMPARED_SIDE) // 2 for side in _size(each))
        box = Box(left, top, min(each.level.width, left + _COMPARED_SIDE), min(each.level.height, top + _COMPARED_SIDE))
        own = each.level.read(slice(top, int(box.bottom)), slice(left, int(box.right)))
        if np.abs((own - from_finer(kept[-1].level, _size(each), box).astype(float)).mean(axis=(0, 1))).max() > 15:
            break
        kept.append(each)
    return kept


def without_holes(
    levels: Sequence[TiledLevel], spreads: bool = False
) -> tuple[tuple[Level, ...], Callable[[], list[int]]]:
    """The levels, and a search for those that lack a tile where a finer one has pixels. Such tiles are made from it.

    With `spreads`, the coarser tiles over a hole are made anew too, since the writer made them from the hole.
    """
    stored = [cache(each.stored) for each in levels]

    @cache
    def holes(index: int) -> Mask:
        found = np.zeros_like(stored[index]())
        if index and not stored[index]().all():
            covered = stored[index - 1]() | holes(index - 1)
            found = ~stored[index]() & _overlapped(levels[index], found.shape, levels[index - 1], covered)
        if index and spreads and holes(index - 1).any():
            found |= _overlapped(levels[index], found.shape, levels[index - 1], holes(index - 1))
        return found

    whole = [levels[0].level]
    for index, each in enumerate(levels[1:], start=1):
        whole.append(replace(each.level, read=partial(_read_filled, each, whole[-1], partial(holes, index))))
    return tuple(whole), lambda: [index for index in range(1, len(levels)) if holes(index).any()]


def _overlapped(coarse: TiledLevel, shape: tuple[int, ...], finer: TiledLevel, marked: Mask) -> Mask:
    """Which coarse tiles lie over marked tiles of the finer level, by more than rounding."""
    for axis, side in enumerate((1, 0)):
        scale, step = _size(finer)[side] / _size(coarse)[side], coarse.tile[side]
        starts = np.arange(shape[axis]) * step
        first, last = (
            (edge * scale // finer.tile[side]).astype(int) for edge in (starts + _ROUNDING, starts + step - _ROUNDING)
        )
        counts = np.insert(marked.cumsum(axis, dtype=np.int32), 0, 0, axis)
        marked = counts.take(last + 1, axis, mode="clip") > counts.take(first, axis, mode="clip")
    return marked


def _read_filled(tiled: TiledLevel, finer: Level, holes: Callable[[], Mask], rows: slice, columns: slice) -> Pixels:
    pixels, (width, height) = tiled.level.read(rows, columns), tiled.tile
    for (row, _, to_y), (column, _, to_x) in product(cut_span(rows, height), cut_span(columns, width)):
        if holes()[row, column]:
            box = Box(
                columns.start + to_x.start, rows.start + to_y.start, columns.start + to_x.stop, rows.start + to_y.stop
            )
            pixels[to_y, to_x] = from_finer(finer, _size(tiled), box)
    return pixels


def from_finer(finer: Level, size: Size, box: Box) -> Pixels:
    """A box of a level of that size."""
    on_finer = box.scaled(finer.width / size[0], finer.height / size[1])
    return resample(finer, on_finer, int(box.width), int(box.height))
