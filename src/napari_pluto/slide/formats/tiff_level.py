"""One level of a TIFF. Its tiles go straight to the codec, because zarr's machinery costs more than decoding them."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from napari_pluto.arrays import Pixels
from napari_pluto.slide.faults import damaged_pixels
from napari_pluto.slide.formats.chunks import chunked_level
from napari_pluto.slide.formats.picture import on_white
from napari_pluto.slide.identity import Extents, Part, described
from napari_pluto.slide.slide import Level, require_readable

# A strip spans the slide, so two rows of fields are kept decoded, lest every field decode its whole row again.
_BAND_ROWS = 4352
_BAND_COLUMNS = 2**15
_JPEGS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)


def tiff_level(path: Path, pages: Sequence[Any]) -> Level:
    """`pages` is one tifffile page with every colour, or one each for red, green and blue."""
    key = pages[0].keyframe
    for page in pages:
        page.parent.filehandle.set_lock(True)
        # tifffile sets a decoder up at its first use, and reads the file for that without the lock.
        _ = page.keyframe.decode
    shape = height, width = key.imagelength, key.imagewidth
    if key.is_tiled:
        chunk = key.tilelength, key.tilewidth
        return chunked_level(path, shape, chunk, partial(_decode, pages, -(-width // key.tilewidth)))
    if key.compression == COMPRESSION.NONE and key.bitspersample == 8 and not key.is_subsampled:
        return Level(width, height, partial(_read_raw, path, pages))
    strip = min(key.rowsperstrip, height)
    band = _BAND_COLUMNS if strip * 4 < _BAND_ROWS and width > _BAND_COLUMNS else width

    def decode(row: int, column: int) -> Pixels | None:
        pixels = _decode(pages, 1, row, 0)
        return pixels if pixels is None or band == width else pixels[:, column * band : (column + 1) * band].copy()

    level = chunked_level(path, shape, (strip, band), decode, _BAND_ROWS * min(band, _BAND_COLUMNS))
    turn = threading.Lock()

    def read(rows: slice, columns: slice) -> Pixels:
        with turn:  # Threads want the same strips at the same time.
            return level.read(rows, columns)

    return replace(level, read=read)


def page_parts(page: Any) -> Iterator[Part]:
    """A page's tiles or strips, and the tags that decide how they are decoded."""
    key, offsets, counts = page.keyframe, page.dataoffsets, page.databytecounts
    chunk = (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip, key.imagelength),)
    if key.jpegheader:  # tifffile cuts an NDPI's one strip into millions of tiles, which are slow to hash.
        offsets, counts, chunk = key.tags["StripOffsets"].value, key.tags["StripByteCounts"].value, (key.imagelength,)
    first = next((offset for offset, count in zip(offsets, counts, strict=True) if offset and count), 0)
    coding = key.compression, key.photometric, key.predictor, key.fillorder, key.bitspersample, *key.extrasamples
    is_raw_ycbcr = key.photometric == PHOTOMETRIC.YCBCR and key.compression not in _JPEGS
    subsampling = (key.subsampling or ()) if is_raw_ycbcr else ()
    is_converted = _is_aperio_ycbcr(key) and _has_full_chroma(_read_bytes(page, first, 48))
    yield described(
        *([int(value) for value in each] for each in (key.shaped, chunk, coding, subsampling)), is_converted
    )
    yield page.jpegtables or b""
    yield key.colormap.astype("<u2").tobytes() if key.photometric == PHOTOMETRIC.PALETTE else b""
    stored_counts = [count if offset else 0 for offset, count in zip(offsets, counts, strict=True)]
    yield Extents(Path(page.parent.filehandle.path), offsets, stored_counts)


def _is_aperio_ycbcr(key: Any) -> bool:
    return bool(key.compression == COMPRESSION.APERIO_JP2000_YCBC and key.is_svs)


def _planes(pages: Sequence[Any]) -> list[tuple[Any, int]]:
    """The page of each separately stored plane, and the index of its first tile or strip there."""
    count = pages[0].keyframe.shaped[0]
    return [(page, plane * len(page.dataoffsets) // count) for page in pages for plane in range(count)]


def _read_bytes(page: Any, offset: int, count: int) -> bytes:
    file = page.parent.filehandle
    with file.lock:
        file.seek(offset)
        return file.read(count)


def _decode(pages: Sequence[Any], across: int, row: int, column: int) -> Pixels | None:
    planes = []
    for page, first in _planes(pages):
        index = first + row * across + column
        if not page.dataoffsets[index] or not page.databytecounts[index]:
            return None
        data = _read_bytes(page, page.dataoffsets[index], page.databytecounts[index])
        key = page.keyframe
        samples = key.decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][0]
        if _is_aperio_ycbcr(key) and _has_full_chroma(data):
            samples = _from_ycbcr(samples)
        planes.append(samples)
    return _to_rgb(pages[0].keyframe, planes)


def _has_full_chroma(codestream: bytes) -> bool:
    """The JPEG 2000 codec takes a bare codestream for YCbCr only if its second component is subsampled."""
    return codestream[:4] == b"\xff\x4f\xff\x51" and codestream[46:48] == b"\1\1"


def _read_raw(path: Path, pages: Sequence[Any], rows: slice, columns: slice) -> Pixels:
    """Uncompressed strips need no decoding, so only the bytes that are asked for are read."""
    key = pages[0].keyframe
    height, width, depth = rows.stop - rows.start, columns.stop - columns.start, key.shaped[-1]
    require_readable(width, height)
    planes = []
    with damaged_pixels(path):
        for page, first in _planes(pages):
            plane = np.full((height, width * depth), 255, np.uint8)
            for line, y in zip(plane, range(rows.start, rows.stop), strict=True):
                strip, within = divmod(y, key.rowsperstrip)
                if page.databytecounts[first + strip]:
                    offset = page.dataoffsets[first + strip] + (within * key.imagewidth + columns.start) * depth
                    line[:] = np.frombuffer(_read_bytes(page, offset, len(line)), np.uint8)
            planes.append(plane.reshape(height, width, depth))
        return _to_rgb(key, planes)


def _to_rgb(key: Any, planes: list[Pixels]) -> Pixels:
    samples = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
    if key.photometric == PHOTOMETRIC.PALETTE:
        colours = key.colormap.T
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[samples[..., 0]]
    if key.photometric == PHOTOMETRIC.SEPARATED:
        return on_white(Image.frombytes("CMYK", samples.shape[1::-1], samples[..., :4].tobytes()))
    if key.photometric == PHOTOMETRIC.MINISWHITE:
        samples = 255 - samples
    unconverted = len(planes) > 1 if key.compression in _JPEGS else not 33003 <= key.compression <= 34712
    if key.photometric == PHOTOMETRIC.YCBCR and unconverted:
        return _from_ycbcr(samples)
    if samples.shape[2] == 3:
        return samples
    if samples.shape[2] == 1:
        return samples.repeat(3, axis=2)
    if samples.shape[2] == 4 and EXTRASAMPLE.ASSOCALPHA in key.extrasamples:
        alpha = samples[..., 3:]
        return np.minimum(samples[..., :3], alpha) + (255 - alpha)
    return on_white(Image.fromarray(samples))


def _from_ycbcr(samples: Pixels) -> Pixels:
    return on_white(Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes()))
