"""From one stored tile or strip of a TIFF to 8-bit RGB."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF

from napari_pluto.arrays import Pixels
from napari_pluto.slide.formats.channels import to_bytes
from napari_pluto.slide.formats.colours import (
    decode_jpeg,
    from_ycbcr,
    has_colour_transform,
    has_full_chroma,
    jpeg_against_tags,
    looks_like_ycbcr,
)
from napari_pluto.slide.formats.picture import on_white

JPEGS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_JPEG_2000S = (33003, 33004, 33005, 34712)
_LABS = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB)
PHOTOMETRICS = (
    *(PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE),
    *(PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.SEPARATED, *_LABS),
)


@dataclass(frozen=True)
class TileColours:
    key: Any
    """The tifffile page that has the tags."""
    is_ycbcr: bool = False
    """Whether that is what the codec gives."""
    jpeg_is_ycbcr: bool | None = None
    """What the JPEG codec must be told, where tifffile would tell it wrongly."""
    was_misread: bool = False

    def decode(self, page: Any, data: bytes, index: int) -> NDArray[Any]:
        if self.jpeg_is_ycbcr is not None:
            return decode_jpeg(data, page.jpegtables, self.jpeg_is_ycbcr)
        key = page.keyframe
        if key.is_subsampled and key.compression in TIFF.IMAGE_COMPRESSIONS and key.compression not in JPEGS:
            return TIFF.DECOMPRESSORS[key.compression](data)  # The codec undoes that, which tifffile does not know.
        return key.decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][0]

    def to_rgb(self, planes: Sequence[NDArray[Any]], shift: int) -> Pixels:
        key, stored = self.key, planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        if key.photometric == PHOTOMETRIC.PALETTE:
            colours = key.colormap.T
            return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[stored[..., 0]]
        samples = to_bytes(stored, shift)
        if key.bitspersample in (2, 4):
            samples = samples * np.uint8(255 // (2**key.bitspersample - 1))
        if key.photometric == PHOTOMETRIC.SEPARATED:
            return on_white(Image.frombytes("CMYK", samples.shape[1::-1], samples[..., :4].tobytes()))
        if key.photometric in _LABS:
            # Pillow takes a and b as signed bytes, which ICC's form stores with 128 added.
            signed = samples[..., :3] ^ np.array([0, 128, 128], np.uint8) * (key.photometric == PHOTOMETRIC.ICCLAB)
            return on_white(Image.frombytes("LAB", samples.shape[1::-1], signed.tobytes()))
        if key.photometric == PHOTOMETRIC.MINISWHITE:
            samples = 255 - samples
        if self.is_ycbcr:
            return from_ycbcr(samples[..., :3])
        if samples.shape[2] == 3:
            return samples
        if samples.shape[2] == 1:
            return samples.repeat(3, axis=2)
        if samples.shape[2] == 4 and EXTRASAMPLE.ASSOCALPHA in key.extrasamples:
            alpha = samples[..., 3:]
            return np.minimum(samples[..., :3], alpha) + (255 - alpha)
        return on_white(Image.fromarray(samples))


def tile_colours(page: Any) -> TileColours:
    """How a page's tiles are to be taken, judged by the one that holds the most."""
    key = page.keyframe
    is_tagged, is_planar = key.photometric == PHOTOMETRIC.YCBCR, key.shaped[0] > 1
    if key.photometric in _LABS:
        return TileColours(key, jpeg_is_ycbcr=False if _is_colour_jpeg(key) else None, was_misread=True)
    if key.compression not in TIFF.IMAGE_COMPRESSIONS or is_planar or key.samplesperpixel < 3:
        is_shallow = key.bitspersample in (2, 4) and key.photometric != PHOTOMETRIC.PALETTE
        return TileColours(key, is_tagged and key.samplesperpixel >= 3, was_misread=is_shallow)
    plain = TileColours(key)
    with suppress(Exception):  # A damaged tile is named when it is wanted.
        if key.compression not in JPEGS:
            return _codec_colours(page, is_tagged)
        if (is_ycbcr := jpeg_in_doubt(page)) is not None:
            told, tile = TileColours(key, jpeg_is_ycbcr=is_ycbcr, was_misread=True), _fullest_tile(page)
            with suppress(Exception):
                return plain if np.array_equal(told.decode(page, *tile), plain.decode(page, *tile)) else told
            return told
    return plain


def jpeg_in_doubt(page: Any) -> bool | None:
    """Whether a page's JPEG tiles hold YCbCr, or None if nothing contradicts its tags."""
    key = page.keyframe
    with suppress(Exception):
        if _is_colour_jpeg(key):
            return jpeg_against_tags(_fullest_tile(page)[0], page.jpegtables, key.photometric == PHOTOMETRIC.YCBCR)
    return None


def _is_colour_jpeg(key: Any) -> bool:
    return key.compression in JPEGS[1:] and key.shaped[-1] == 3 and key.bitspersample == 8 and not key.jpegheader


def _codec_colours(page: Any, is_tagged: bool) -> TileColours:
    """Aperio's 33003 and libvips's 33004 hold YCbCr under an RGB tag, and converters write either under any number."""
    key = page.keyframe
    if not is_tagged and key.compression not in _JPEG_2000S:
        return TileColours(key)
    data, index = _fullest_tile(page)
    is_aperios = is_aperio_ycbcr(key) and has_full_chroma(data)
    samples = to_bytes(TileColours(key).decode(page, data, index), 8)
    if key.is_tiled:  # Its padding may be of any colour.
        row, column = divmod(index, -(-key.imagewidth // key.tilewidth))
        samples = samples[: key.imagelength - row * key.tilelength, : key.imagewidth - column * key.tilewidth]
    is_ycbcr = looks_like_ycbcr(samples)
    if is_ycbcr is None:
        is_from_libvips = key.compression == COMPRESSION.JPEG_2000_LOSSY and not key.parent.is_ome
        is_declared = (is_tagged or is_aperios) and not has_colour_transform(data)
        is_ycbcr = has_full_chroma(data) and (is_from_libvips or is_declared)
    was_converted = is_aperios or (is_tagged and key.compression not in _JPEG_2000S)
    return TileColours(key, is_ycbcr, was_misread=is_ycbcr != was_converted)


def is_aperio_ycbcr(key: Any) -> bool:
    return bool(key.compression == COMPRESSION.APERIO_JP2000_YCBC and key.is_svs)


def _fullest_tile(page: Any) -> tuple[bytes, int]:
    index = page.databytecounts.index(max(page.databytecounts))
    return read_bytes(page, page.dataoffsets[index], page.databytecounts[index]), index


def read_bytes(page: Any, offset: int, count: int) -> bytes:
    file = page.parent.filehandle
    with file.lock:
        file.seek(offset)
        return file.read(count)
