"""A level that is put together from separately stored chunks, the latest of which stay decoded."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Pixels
from napari_pluto.slide.faults import damaged_pixels, require_size, too_large
from napari_pluto.slide.slide import LARGE_PIXELS, MAX_WHOLE_PIXELS, Level, Slide, require_readable

# Four fields of a 40× scan, so that neighbours share the chunks along their seams.
_CACHE_PIXELS = 24 * 2**20
_MOST_CHUNKS = 16_000_000
_KEPT_SIDE = 512
_LOCKS = 101


def chunked_level(
    path: Path,
    shape: tuple[int, int],
    chunk: tuple[int, int],
    decode: Callable[[int, int], Pixels | None],
    cache_pixels: int = _CACHE_PIXELS,
) -> Level:
    """Shapes are (height, width). `decode` takes a chunk's row and column, and gives None if it is left out."""
    height, width = chunk
    require_size(path, *shape[::-1])
    if height * width > MAX_WHOLE_PIXELS:
        limit = f"a strip or chunk is unpacked whole, so it may have {MAX_WHOLE_PIXELS // 10**6} megapixels"
        raise too_large(path, width, height, limit, "Convert it to a tiled TIFF.")
    if shape[0] // height * (shape[1] // width) > _MOST_CHUNKS:
        raise too_large(path, *shape[::-1], f"a level may have {_MOST_CHUNKS:,} tiles", "Give it larger tiles.")
    decoded = lru_cache(max(2, cache_pixels // (height * width)))(decode)
    # A thread that wants the chunk which another is decoding waits for it.
    locks = [threading.Lock() for _ in range(_LOCKS)]

    def read(rows: slice, columns: slice) -> Pixels:
        require_readable(columns.stop - columns.start, rows.stop - rows.start)
        pixels = np.empty((rows.stop - rows.start, columns.stop - columns.start, 3), np.uint8)
        with damaged_pixels(path):
            for (row, y, to_y), (column, x, to_x) in product(cut_span(rows, height), cut_span(columns, width)):
                with locks[hash((row, column)) % _LOCKS]:
                    piece = decoded(row, column)
                pixels[to_y, to_x] = 255 if piece is None else piece[y, x]
        return pixels

    return Level(shape[1], shape[0], read, piecewise=height * width < LARGE_PIXELS // 16)


def keeping_pixels(slide: Slide, count: int) -> Slide:
    """The same slide, with the latest `count` pixels of its finest level kept, whatever its format.

    Other levels are left alone, since a library may resample them by the box that is asked for.
    """
    finest, *others = slide.levels

    def read(row: int, column: int) -> Pixels:
        top, left = row * _KEPT_SIDE, column * _KEPT_SIDE
        bottom, right = min(top + _KEPT_SIDE, finest.height), min(left + _KEPT_SIDE, finest.width)
        return finest.read(slice(top, bottom), slice(left, right))

    kept = chunked_level(slide.path, (finest.height, finest.width), (_KEPT_SIDE, _KEPT_SIDE), read, count)
    return replace(slide, levels=(replace(finest, read=kept.read), *others))


def cut_span(span: slice, step: int) -> list[tuple[int, slice, slice]]:
    """Each chunk that a span crosses, with their overlap as the chunk counts it and as the span does."""
    cuts = []
    for index in range(span.start // step, -(-span.stop // step)):
        start, stop = max(span.start, index * step), min(span.stop, (index + 1) * step)
        in_chunk = slice(start - index * step, stop - index * step)
        cuts.append((index, in_chunk, slice(start - span.start, stop - span.start)))
    return cuts
