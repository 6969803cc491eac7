"""Whether a tile holds RGB or YCbCr. Where its codestream and the file's tags disagree, its pixels decide."""

import io

import imagecodecs
import numpy as np
from PIL import Image, JpegImagePlugin

from napari_pluto.arrays import Pixels

_DIM = 170
_FLAT = 5
"""A standard deviation below that of any tissue."""


def from_ycbcr(samples: Pixels) -> Pixels:
    return np.asarray(Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes()).convert("RGB"))


def looks_like_ycbcr(samples: Pixels) -> bool | None:
    """None if the two signs disagree, or the tile is too dim for the first.

    The lightest parts of a brightfield image are nearly white, which in YCbCr is 128 in the last two samples.
    And tissue varies far less in those two than in the first, whereas in RGB it varies in all three.
    """
    values = samples[..., :3].reshape(-1, 3)[:: 1 + samples.size // 10**6].astype(float)
    lightest = values[values[:, 0] >= np.percentile(values[:, 0], 95)].mean(axis=0)
    if lightest[0] < _DIM:
        return None
    is_neutral = bool(np.abs(lightest[1:] - 128).sum() < np.abs(lightest[1:] - lightest[0]).sum())
    spread = values.std(axis=0)
    return is_neutral if spread.max() < _FLAT or is_neutral == (spread[1:].max() < 0.6 * spread[0]) else None


def decode_jpeg(data: bytes, tables: bytes | None, is_ycbcr: bool) -> Pixels:
    space = "ycbcr" if is_ycbcr else "rgb"
    return imagecodecs.jpeg8_decode(data, tables=tables, colorspace=space, outcolorspace="rgb")


def jpeg_against_tags(data: bytes, tables: bytes | None, is_tagged_ycbcr: bool) -> bool | None:
    """Whether a JPEG tile of three samples holds YCbCr, or None if its markers agree with the tags."""
    header = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    if header.mode != "RGB":
        return None
    if len({layer[1:3] for layer in header.layer}) > 1:  # Only chroma is ever subsampled.
        return None if is_tagged_ycbcr else True
    # libjpeg's order of precedence, but for Aperio's RGB tiles, whose components are numbered from 0.
    is_numbered_as_ycbcr = header.layer[0][0] == 1
    is_marked_ycbcr = "jfif" in header.info or bool(header.info.get("adobe_transform", is_numbered_as_ycbcr))
    if is_marked_ycbcr == is_tagged_ycbcr:
        return None
    looks = looks_like_ycbcr(decode_jpeg(data, tables, is_ycbcr=False))
    is_explicit = "jfif" in header.info or "adobe" in header.info or header.layer[0][0] == ord("R")
    return (is_marked_ycbcr if is_explicit else is_tagged_ycbcr) if looks is None else looks


def has_full_chroma(codestream: bytes) -> bool:
    """The JPEG 2000 codec takes a bare codestream for YCbCr only if its second component is subsampled."""
    return codestream[:4] == b"\xff\x4f\xff\x51" and codestream[46:48] == b"\1\1"


def has_colour_transform(codestream: bytes) -> bool:
    """Whether JPEG 2000's coding style, which follows its sizes, has the codec undo a transform of its own."""
    start = codestream.find(b"\xff\x52", 4 + int.from_bytes(codestream[4:6], "big"))
    return start > 0 and codestream[start + 8 : start + 9] == b"\1"
