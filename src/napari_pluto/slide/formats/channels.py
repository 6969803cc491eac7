"""Telling brightfield from fluorescence, and finding how many of 16 bits a camera has used."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import UnsupportedSlideError, not_brightfield
from napari_pluto.slide.slide import LARGE_PIXELS, Level

_COLOURS = ("red", "green", "blue")
_NO_DYE = re.compile(r"(channel|ch|c|rgb)?[\W_\d]*|.*(bright|trans|\b(bf|tl|rgb|h&?e|gr[ae]y)\b).*", re.IGNORECASE)
_SAMPLE_SIDE = 192
_SAMPLES_A_SIDE = 5
_BLOCK = 64
_DARK = 45
"""In the brightest channel."""
_LIGHT = 100
_FLAT = 8


def colour_order(path: Path, names: Sequence[str]) -> list[int]:
    """Which channels are red, green and blue, or which one is grey. A channel may have an empty name."""
    initials = [name.strip().lower() for name in names]
    order = [index for colour in _COLOURS for index, name in enumerate(initials) if name in (colour, colour[0])]
    if len(order) == 3 and initials[3:] in ([], ["a"], ["alpha"]):
        return order
    if len(names) not in (1, 3):
        raise not_brightfield(path, f"{len(names)} channels, as a fluorescence scan does")
    if dyes := [name for name in names if not _NO_DYE.fullmatch(name)]:
        raise not_brightfield(path, f"fluorescence channels, such as {dyes[0][:40]!r}")
    return list(range(len(names)))


def require_sample_type(path: Path, dtype: np.dtype[Any], is_colour: bool) -> None:
    if dtype.kind != "u" or dtype.itemsize > 2:
        kind = {"b": "1-bit", "f": "floating-point", "i": "signed"}.get(dtype.kind, f"{dtype.itemsize * 8}-bit")
        raise not_brightfield(path, f"{kind} samples, as a mask or a fluorescence image does")
    if dtype.itemsize == 2 and not is_colour:
        raise not_brightfield(path, "one 16-bit channel, as a fluorescence image does")


def to_bytes(samples: NDArray[Any], shift: int) -> Pixels:
    """Eight bits of each sample, after dropping its lowest `shift`."""
    return samples if samples.dtype.itemsize == 1 else np.minimum(samples >> shift, 255).astype(np.uint8)


def depth_shift(high_bytes: Level) -> int:
    """The `shift` that leaves eight of the 8, 10, 12, 14 or 16 bits that are in use, from a level read with 8.

    Cameras store 12 bits in 16 without saying so. Some part of a brightfield image is always near white.
    """
    values = np.concatenate([patch.ravel() for patch in _samples(high_bytes)])
    values = values[values < 255]  # Padding and hot pixels say nothing of the depth.
    bits = int(np.percentile(values, 99.9)).bit_length() if len(values) else 8
    return bits + bits % 2


def brightfield_only(path: Path, levels: tuple[Level, ...]) -> tuple[Level, ...]:
    """Refuse fluorescence. A large level that can only be unpacked whole is judged when it is first read."""
    level = levels[-1]
    if level.piecewise or level.width * level.height <= LARGE_PIXELS:
        _require_bright(path, level, next((each for each in levels if each.piecewise), level))
        return levels
    require_once = cache(lambda: _require_bright(path, level, level))

    def read(rows: slice, columns: slice) -> Pixels:
        require_once()
        return level.read(rows, columns)

    return (*levels[:-1], replace(level, read=read))


def _require_bright(path: Path, coarse: Level, fine: Level) -> None:
    """Unnamed dyes show only in the pixels: they are dark between the cells, where even dense tissue lets light by."""
    try:
        middle = _patch(coarse, 0.5, 0.5).max(axis=2)
        if np.percentile(middle, 10) > _LIGHT and middle.min() < 255:
            return
        # A coarse level shows where the tissue is, but blurs its cells together.
        for level in dict.fromkeys((coarse, fine)):
            dark_share, lit_share = _dark_and_lit_shares(level)
            if lit_share >= 0.15:
                return
            if dark_share > 0.5:
                raise not_brightfield(path, "the dark background of a fluorescence image")
    except UnsupportedSlideError:
        raise
    except PlutoError:  # Damage is named when those pixels are wanted.
        return


def _dark_and_lit_shares(level: Level) -> tuple[float, float]:
    """Of a sample of blocks. What was not scanned is plain black or white, so it has no say."""
    blocks = (
        grey[top : top + _BLOCK, left : left + _BLOCK]
        for grey in (patch.max(axis=2) for patch in _samples(level))
        for top, left in product(*(range(0, side, _BLOCK) for side in grey.shape))
    )
    dark = lit = count = 0
    for block in (block for block in blocks if np.ptp(block) > _FLAT):
        values = np.sort(block, axis=None, kind="stable")
        ranks = (np.array([0.02, 0.1, 0.4, 0.5, 0.75, 0.95]) * len(values)).astype(int)
        least, lowest, low, median, high, highest = values[ranks].astype(int)
        is_glowing = low < _LIGHT and low - least <= _FLAT and highest - low > _DARK  # On an even, lighter ground.
        dark += (low < _DARK or is_glowing) and high < 255
        lit += lowest > _DARK and median > _LIGHT
        count += 1
    return dark / max(1, count), lit / max(1, count)


def _samples(level: Level) -> list[Pixels]:
    if max(level.width, level.height) <= _SAMPLES_A_SIDE * _SAMPLE_SIDE:
        return [level.read(slice(0, level.height), slice(0, level.width))]
    shares = (np.arange(_SAMPLES_A_SIDE) + 0.5) / _SAMPLES_A_SIDE
    return [_patch(level, down, across) for down, across in product(shares, shares)]


def _patch(level: Level, down: float, across: float) -> Pixels:
    top, left = (int(max(0, side - _SAMPLE_SIDE) * at) for side, at in ((level.height, down), (level.width, across)))
    return level.read(
        slice(top, min(level.height, top + _SAMPLE_SIDE)), slice(left, min(level.width, left + _SAMPLE_SIDE))
    )
