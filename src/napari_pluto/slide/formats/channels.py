"""Telling red, green and blue that are stored as channels from three fluorescent dyes."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_pluto.slide.faults import not_brightfield
from napari_pluto.slide.slide import Level

_COLOURS = ("red", "green", "blue")
_NO_DYE = re.compile(r"(channel|ch|c|rgb)?[\W_\d]*|.*(bright|trans|\b(bf|tl|rgb|h&?e|gr[ae]y)\b).*", re.IGNORECASE)
_SAMPLE = 512
_DARK = 50


def colour_order(path: Path, names: Sequence[str]) -> list[int]:
    """Which channels are red, green and blue, or which one is grey. A channel may have an empty name."""
    if len(names) not in (1, 3):
        raise not_brightfield(path, f"{len(names)} channels, as a fluorescence scan does")
    initials = [name.strip().lower() for name in names]
    order = [index for colour in _COLOURS for index, name in enumerate(initials) if name in (colour, colour[0])]
    if len(order) == 3:
        return order
    if dyes := [name for name in names if not _NO_DYE.fullmatch(name)]:
        raise not_brightfield(path, f"fluorescence channels, such as {dyes[0][:40]!r}")
    return list(range(len(names)))


def require_bright(path: Path, level: Level) -> None:
    """Unnamed dyes show only in the pixels: fluorescence is dark, where even dense tissue lets light through."""
    if not level.piecewise:
        return
    top, left = max(0, level.height - _SAMPLE) // 2, max(0, level.width - _SAMPLE) // 2
    pixels = level.read(slice(top, min(level.height, top + _SAMPLE)), slice(left, min(level.width, left + _SAMPLE)))
    grey = pixels.mean(axis=2)
    scanned = grey[(grey > 0) & (grey < 255)]
    if len(scanned) > grey.size // 100 and np.percentile(scanned, 75) < _DARK:
        raise not_brightfield(path, "the dark background of fluorescence channels")
