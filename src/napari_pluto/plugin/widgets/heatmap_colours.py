"""From tiles' values to colours that stand out on H&E, and that colour-blind users can tell apart."""

import numpy as np
from napari.utils.colormaps import Colormap, ensure_colormap
from numpy.typing import ArrayLike

from napari_pluto.arrays import Floats, Labels, Pixels

Limits = tuple[float, float]
_STEPS = 255
"""The number is odd, so that the middle of a scale has a step of its own."""

DIVERGING = Colormap(
    colors=["#0050c8ff", "#00c0f0b0", "#00c0f000", "#ffd20000", "#ffd200b0", "#f05000ff"],
    controls=[0, 0.42, 0.485, 0.515, 0.58, 1],
    name="against and for",
)
"""Blue through clear to orange."""


def scale_colours(colormap: str | Colormap) -> Pixels:
    """(steps, 4): a colour map's red, green, blue and opacity, from its low end to its high one."""
    return np.rint(255 * ensure_colormap(colormap).map(np.linspace(0, 1, _STEPS))).astype(np.uint8)


def opaque(colours: ArrayLike) -> Pixels:
    return np.pad(np.asarray(colours, np.uint8).reshape(-1, 3), ((0, 0), (0, 1)), constant_values=255)


def look_up(table: Pixels, rows: Labels) -> Pixels:
    """The rows of a (K, 4) table, and no colour for row -1."""
    # One 32-bit number a colour is several times faster to gather than four bytes.
    packed = np.append(np.ascontiguousarray(table).view(np.uint32), np.uint32(0))
    return packed.take(rows)[..., None].view(np.uint8)


def value_colours(values: Floats, colormap: str | Colormap, limits: Limits, threshold: float | None) -> Pixels:
    """Return (N, 4) colours. NaN and values under the threshold, in magnitude on `DIVERGING`, are clear."""
    low, high = limits
    steps = ((values - low) * ((_STEPS - 1) / ((high - low) or 1)) + 0.5).clip(0, _STEPS - 1)
    is_shown = (np.abs(values) if colormap is DIVERGING else values) >= (-np.inf if threshold is None else threshold)
    return look_up(scale_colours(colormap), np.where(is_shown, steps, -1).astype(np.intp))
