"""One level of a TIFF. Its tiles go straight to the codec, because zarr's machinery costs more than decoding them."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC

from napari_pluto.arrays import Mask, Pixels
from napari_pluto.slide.faults import damaged_pixels
from napari_pluto.slide.formats.chunks import chunked_level
from napari_pluto.slide.formats.colours import has_full_chroma
from napari_pluto.slide.formats.reduced_levels import TiledLevel
from napari_pluto.slide.formats.tiff.colours import JPEGS, TileColours, is_aperio_ycbcr, read_bytes, tile_colours
from napari_pluto.slide.identity import Extents, Part, described
from napari_pluto.slide.slide import Level, require_readable

# A strip spans the slide, so two rows of fields are kept decoded, lest every field decode its whole row again.
_BAND_ROWS = 4352
_BAND_COLUMNS = 2**15


def tiff_level(path: Path, pages: Sequence[Any], colours: TileColours | None = None, shift: int = 8) -> Level:
    """`pages` is one tifffile page with every colour, or one each for red, green and blue.

    `shift` is how many of a 16-bit sample's lowest bits are dropped.
    """
    key = pages[0].keyframe
    for page in pages:
        page.parent.filehandle.set_lock(True)
        # tifffile sets a decoder up at its first use, and reads the file for that without the lock.
        _ = page.keyframe.decode
    colours = colours or tile_colours(pages[0])
    shape = height, width = key.imagelength, key.imagewidth
    if key.is_tiled:
        chunk = key.tilelength, key.tilewidth
        return chunked_level(path, shape, chunk, partial(_decode, pages, colours, shift, -(-width // key.tilewidth)))
    if key.compression == COMPRESSION.NONE and key.bitspersample in (8, 16) and not key.is_subsampled:
        return Level(width, height, partial(_read_raw, path, pages, colours, shift))
    strip = min(key.rowsperstrip, height)
    band = _BAND_COLUMNS if strip * 4 < _BAND_ROWS and width > _BAND_COLUMNS else width

    def decode(row: int, column: int) -> Pixels | None:
        pixels = _decode(pages, colours, shift, 1, row, 0)
        return pixels if pixels is None or band == width else pixels[:, column * band : (column + 1) * band].copy()

    level = chunked_level(path, shape, (strip, band), decode, _BAND_ROWS * min(band, _BAND_COLUMNS))
    turn = threading.Lock()

    def read(rows: slice, columns: slice) -> Pixels:
        with turn:  # Threads want the same strips at the same time.
            return level.read(rows, columns)

    return replace(level, read=read)


def tiled_level(path: Path, pages: Sequence[Any], colours: TileColours | None = None, shift: int = 8) -> TiledLevel:
    level = tiff_level(path, pages, colours, shift)
    return TiledLevel(level, tile_size(pages[0].keyframe), partial(_stored_tiles, pages))


def page_parts(page: Any) -> Iterator[Part]:
    """A page's tiles or strips, and the tags that decide how they are decoded."""
    key, offsets, counts = page.keyframe, page.dataoffsets, page.databytecounts
    chunk = (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip, key.imagelength),)
    if key.jpegheader:  # tifffile cuts an NDPI's one strip into millions of tiles, which are slow to hash.
        offsets, counts, chunk = key.tags["StripOffsets"].value, key.tags["StripByteCounts"].value, (key.imagelength,)
    first = next((offset for offset, count in zip(offsets, counts, strict=True) if offset and count), 0)
    coding = key.compression, key.photometric, key.predictor, key.fillorder, key.bitspersample, *key.extrasamples
    is_raw_ycbcr = key.photometric == PHOTOMETRIC.YCBCR and key.compression not in JPEGS
    subsampling = (key.subsampling or ()) if is_raw_ycbcr else ()
    is_converted = is_aperio_ycbcr(key) and has_full_chroma(read_bytes(page, first, 48))
    yield described(
        *([int(value) for value in each] for each in (key.shaped, chunk, coding, subsampling)), is_converted
    )
    yield page.jpegtables or b""
    yield key.colormap.astype("<u2").tobytes() if key.photometric == PHOTOMETRIC.PALETTE else b""
    stored_counts = [count if offset else 0 for offset, count in zip(offsets, counts, strict=True)]
    yield Extents(Path(page.parent.filehandle.path), offsets, stored_counts)


def tile_size(key: Any) -> tuple[int, int]:
    """The width and height of a tile or a strip."""
    return (key.tilewidth, key.tilelength) if key.is_tiled else (key.imagewidth, min(key.rowsperstrip, key.imagelength))


def tile_grid(key: Any) -> tuple[int, int]:
    """The numbers of rows and columns."""
    width, height = tile_size(key)
    return -(-key.imagelength // height), -(-key.imagewidth // width)


def _stored_tiles(pages: Sequence[Any]) -> Mask:
    rows, columns = tile_grid(pages[0].keyframe)
    stored = np.ones(rows * columns, bool)
    for page, first in _planes(pages):
        for values in (page.dataoffsets, page.databytecounts):
            if 0 in values:
                stored &= np.array(values[first : first + len(stored)], bool)
    return stored.reshape(rows, columns)


def _planes(pages: Sequence[Any]) -> list[tuple[Any, int]]:
    """The page of each separately stored plane, and the index of its first tile or strip there."""
    count = pages[0].keyframe.shaped[0]
    return [(page, plane * len(page.dataoffsets) // count) for page in pages for plane in range(count)]


def _decode(
    pages: Sequence[Any], colours: TileColours, shift: int, across: int, row: int, column: int
) -> Pixels | None:
    planes = []
    for page, first in _planes(pages):
        index = first + row * across + column
        if not page.dataoffsets[index] or not page.databytecounts[index]:
            return None
        data = read_bytes(page, page.dataoffsets[index], page.databytecounts[index])
        planes.append(colours.decode(page, data, index))
    return colours.to_rgb(planes, shift)


def _read_raw(
    path: Path, pages: Sequence[Any], colours: TileColours, shift: int, rows: slice, columns: slice
) -> Pixels:
    """Uncompressed strips need no decoding, so only the bytes that are asked for are read."""
    key = pages[0].keyframe
    height, width, pixel_bytes = (
        rows.stop - rows.start,
        columns.stop - columns.start,
        key.shaped[-1] * key.dtype.itemsize,
    )
    require_readable(width, height)
    planes = []
    with damaged_pixels(path):
        for page, first in _planes(pages):
            plane = np.full((height, width * pixel_bytes), 255, np.uint8)
            for line, y in zip(plane, range(rows.start, rows.stop), strict=True):
                strip, within = divmod(y, key.rowsperstrip)
                if page.databytecounts[first + strip]:
                    offset = page.dataoffsets[first + strip] + (within * key.imagewidth + columns.start) * pixel_bytes
                    line[:] = np.frombuffer(read_bytes(page, offset, len(line)), np.uint8)
            planes.append(plane.view(key.dtype.newbyteorder(page.parent.byteorder)).reshape(height, width, -1))
        return colours.to_rgb(planes, shift)
