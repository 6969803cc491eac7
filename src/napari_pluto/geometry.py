"""Coordinates are level-0 pixels, x then y, with (0, 0) at the top-left corner of the first pixel."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from napari_pluto.errors import PlutoError

MPP_RANGE = (0.05, 64.0)
"""Beyond this a resolution is a placeholder: 300 dpi is 85 µm a pixel."""
MAX_ENLARGEMENT = 4
"""How much coarser than a head's resolution a picture may be."""
SAME_SCALE = 1.3
"""Resolutions within this factor are one magnification: scanners' 20× ranges from 0.44 to 0.55 microns per pixel."""
CROPPED_SUFFIXES = (".mrxs", ".scn")
"""The formats that hold the whole glass, and are cropped to the scanned area."""


class Glass(NamedTuple):
    """The corner of a slide's scanned area in OpenSlide's image of it, and the size of that image."""

    left: int
    top: int
    width: int
    height: int


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def scaled(self, x: float, y: float) -> "Box":
        return Box(self.left * x, self.top * y, self.right * x, self.bottom * y)

    def widened(self, margin: float) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def overlaps(self, other: "Box") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )


class HasSize(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...


def whole_box(slide: HasSize) -> Box:
    return Box(0, 0, slide.width, slide.height)


def box_on(slide: HasSize, bounds: Iterable[float]) -> Box:
    """The part of a box that is on the slide."""
    sides = (slide.width, slide.height) * 2
    box = Box(*(float(min(max(each, 0), side)) for each, side in zip(bounds, sides, strict=True)))
    if not (box.width >= 1 and box.height >= 1):
        raise PlutoError("That area holds nothing of the slide. Choose one that is on it.")
    return box


def checked_mpp(mpp: float) -> float:
    low, high = MPP_RANGE
    if not low <= mpp <= high:
        raise PlutoError(f"{mpp:g} microns per pixel is not believable. Give an mpp from {low:g} to {high:g}.")
    return float(mpp)
