"""From tiles' values to colours that stand out on H&E, and that colour-blind users can tell apart."""

import numpy as np
from numpy.typing import ArrayLike

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.colours import GREY_COLOUR

Limits = tuple[float, float]
_STEPS = 255
"""The number is odd, so that the middle of a scale has a step of its own."""

DIVERGING = "against and for"
"""Blue through clear to orange. Any other scale has one of matplotlib's names."""
_DIVERGING_STOPS = {
    0: "0050c8ff",
    0.42: "00c0f0b0",
    0.485: "00c0f000",
    0.515: "ffd20000",
    0.58: "ffd200b0",
    1: "f05000ff",
}
PROBABILITY_LABELS = ("0%", "50%", "100%")
UNKNOWN_COLOUR = (*GREY_COLOUR, 255)
"""No class or scale has a grey."""
_SCALE_QUANTILE = 0.99
_FAINTEST_SCALE = 0.01
"""The smallest scale, as a share of the strongest tile. It keeps weak tiles faint when a few decide."""


def scale_colours(colormap: str, steps: int = _STEPS) -> Pixels:
    """(steps, 4): a colour map's red, green, blue and opacity, from its low end to its high one."""
    shares = np.linspace(0, 1, steps)
    if colormap == DIVERGING:
        channels = zip(*map(bytes.fromhex, _DIVERGING_STOPS.values()), strict=True)
        colours = np.column_stack([np.interp(shares, list(_DIVERGING_STOPS), each) for each in channels])
    else:
        from matplotlib import colormaps  # It is slow to import.

        colours = 255 * colormaps[colormap](shares)
    return np.rint(colours).astype(np.uint8)


def probability_colours() -> Pixels:
    """(101, 4), by percent. Where a class is unlikely, the tissue shows through."""
    colours = scale_colours("viridis", 101)
    colours[:, 3] = np.rint(255 * np.minimum(1, np.arange(101) / 30))
    return colours


def probability_title(class_name: str) -> str:
    return f"Probability of {class_name}"


def scale_labels(limits: Limits, ends: tuple[str, str] = ("", "")) -> tuple[str, str, str]:
    low, high = limits
    return f"{low:.2g} {ends[0]}".strip(), f"{(low + high) / 2:.2g}", f"{ends[1]} {high:.2g}".strip()


def robust_limit(contributions: Floats) -> float:
    """Where a scale of a MIL head's (N, C) contributions ends, on either side of zero."""
    if not len(contributions):
        return 1.0
    sizes = np.abs(contributions).max(axis=1)
    return float(max(np.quantile(sizes, _SCALE_QUANTILE, method="lower"), _FAINTEST_SCALE * sizes.max())) or 1.0


def opaque(colours: ArrayLike) -> Pixels:
    return np.pad(np.asarray(colours, np.uint8).reshape(-1, 3), ((0, 0), (0, 1)), constant_values=255)


def look_up(table: Pixels, rows: Labels) -> Pixels:
    """The rows of a (K, 4) table, and no colour for row -1."""
    # One 32-bit number a colour is several times faster to gather than four bytes.
    packed = np.append(np.ascontiguousarray(table).view(np.uint32), np.uint32(0))
    return packed.take(rows)[..., None].view(np.uint8)


def value_colours(values: Floats, colormap: str, limits: Limits, threshold: float | None) -> Pixels:
    """Return (N, 4) colours. NaN and values under the threshold, in magnitude on `DIVERGING`, are clear."""
    low, high = limits
    steps = ((values - low) * ((_STEPS - 1) / ((high - low) or 1)) + 0.5).clip(0, _STEPS - 1)
    is_shown = (np.abs(values) if colormap == DIVERGING else values) >= (-np.inf if threshold is None else threshold)
    return look_up(scale_colours(colormap), np.where(is_shown, steps, -1).astype(np.intp))
