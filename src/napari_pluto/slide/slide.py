"""An open slide, and reading it at any resolution."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError, UnknownResolutionError
from napari_pluto.geometry import Box, HasSize, checked_mpp, whole_box
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.lanczos import LOBES, resize
from napari_pluto.slide.misread import Misread
from napari_pluto.wording import option

MAX_READ_PIXELS = 2**28
MAX_WHOLE_PIXELS = 20_000**2
"""The most that is unpacked in one piece, for formats that leave no choice."""
LARGE_PIXELS = 40_000_000
"""More than can be read in a moment."""
READERS = min(8, os.cpu_count() or 1)
"""Threads for the surveys that come before a model runs. Each holds a large piece of the slide."""
_PIECE = 4096
_CACHED_FROM_DOWNSAMPLE = 8


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    read: Callable[[slice, slice], Pixels] = field(repr=False)
    """Takes rows and columns, both within the level."""
    piecewise: bool = True
    """Whether a small read is cheap. A PNG, for one, must be unpacked whole."""
    cached: bool = False
    """Whether it belongs to the cached overview, and not to the slide's file."""


class SlideSize(HasSize, Protocol):
    """What a project knows of a slide even while its file is away."""

    def require_mpp(self) -> float: ...


@dataclass(frozen=True)
class Slide:
    path: Path
    source: PixelSource = field(repr=False)
    recorded_mpp: float | None
    """The microns per level-0 pixel that the file records, if it does."""
    levels: tuple[Level, ...]
    icc_profile: bytes | None = field(default=None, repr=False)
    """The scanner's colour profile. Reads never apply it."""
    origin: tuple[int, int] = (0, 0)
    """Where (0, 0) is in OpenSlide's coordinates, for a scan that is cropped to its bounds."""
    given_mpp: float | None = None
    """The microns per pixel that the caller gave, which override the file's."""
    misread: Callable[[], Misread] = field(default=Misread, repr=False)
    """What version 0.1 got wrong. Finding that out may read some pixels."""

    def __repr__(self) -> str:
        resolution = f"{self.mpp:g} µm a pixel" if self.mpp else "resolution unknown"
        return f"<Slide {self.path.name}: {self.width:,} × {self.height:,} px, {resolution}>"

    @property
    def mpp(self) -> float | None:
        """The microns per level-0 pixel that are in force, if any are known."""
        return self.given_mpp or self.recorded_mpp

    @property
    def width(self) -> int:
        return self.levels[0].width

    @property
    def height(self) -> int:
        return self.levels[0].height

    def with_mpp(self, mpp: float) -> "Slide":
        return replace(self, given_mpp=checked_mpp(mpp))

    def identity(self, progress: Progress = SILENT) -> str:
        """A hash of all the stored pixels, and of no tag or label. The first call reads the whole slide."""
        return self.source.identity(self.path, (int(self.width), int(self.height)), progress)

    def known_identity(self) -> str | None:
        """The identity, if it can be had without reading any pixels."""
        return self.source.known_identity()

    def with_identity(self, identity: str) -> "Slide":
        """For a caller that has kept the identity together with a `stamp` that still holds."""
        return replace(self, source=self.source.with_identity(identity))

    def files(self) -> list[Path]:
        """All that a copy of the slide needs."""
        own = [self.path] if self.path.is_file() else []
        return list(dict.fromkeys([*own, *self.source.files, *self.source.other_files()]))

    def stamp(self) -> str:
        """Changes whenever one of the slide's files is written to or replaced. It reads none of them."""
        return self.source.stamp() if self.source.files else self.identity()

    def released_fingerprint(self) -> str:
        """What version 1 knew the slide by. Different slides can share it, so only the migration uses it."""
        return self.source.released_fingerprint() if self.source.files else self.identity()

    def require_mpp(self) -> float:
        if self.mpp is None:
            raise UnknownResolutionError(
                f"{self.path.name} does not record its resolution. Give its microns per pixel with {option('mpp')} "
                "(about 0.25 for a 40× scan, 0.5 for 20×)."
            )
        return self.mpp

    def read(self, box: Box, mpp: float) -> Pixels:
        """The pixels of a level-0 box at `mpp`. Whatever lies off the slide is white."""
        box, factor = Box(*box), self.require_mpp() / mpp
        return self.read_resized(box, max(1, round(box.width * factor)), max(1, round(box.height * factor)))

    def thumbnail(self, size: int = 1000) -> Image.Image:
        """The whole slide, with at most `size` pixels on its longer side. It is never enlarged."""
        from napari_pluto.slide.overview import build_overview

        if size < 1:
            raise PlutoError(f"Give {option('size')} in pixels, such as 1000.")
        factor = min(1, size / max(self.width, self.height))
        width, height = (max(1, round(length * factor)) for length in (self.width, self.height))
        return Image.fromarray(build_overview(self).read_resized(whole_box(self), width, height))

    def read_resized(self, box: Box, width: int, height: int) -> Pixels:
        """The (height, width, 3) pixels of a level-0 box, from the coarsest level that has the detail."""
        require_readable(width, height)
        downsample = box.width / width
        # What the heads see must not depend on whether an overview has been built.
        levels = [level for level in self.levels if not level.cached or downsample >= _CACHED_FROM_DOWNSAMPLE]
        level = level_for(levels, downsample)
        return resample(level, box.scaled(level.width / self.width, level.height / self.height), width, height)


@dataclass(frozen=True)
class Scan:
    """What a format's reader finds."""

    levels: tuple[Level, ...]
    source: PixelSource
    mpp: float | None = None
    icc_profile: bytes | None = None
    origin: tuple[int, int] = (0, 0)
    warning: str = ""
    misread: Callable[[], Misread] = Misread


def require_readable(width: int, height: int) -> None:
    if width * height > MAX_READ_PIXELS:
        raise PlutoError(f"{width} × {height} px is too much to read at once. Read a smaller region.")


def level_for(levels: Sequence[Level], downsample: float) -> Level:
    """The coarsest level that has the detail. The slack admits levels such as 4.0003 for a request of 4."""
    fine_enough = [level for level in levels if levels[0].width / level.width <= downsample * 1.02]
    return fine_enough[-1] if fine_enough else levels[0]


def resample(level: Level, box: Box, width: int, height: int) -> Pixels:
    """A box in the level's own pixels, resized by Lanczos' filter a piece at a time."""
    step_x, step_y = box.width / width, box.height / height
    side = max(1, int(_PIECE / max(1, step_x, step_y)))
    pixels = np.empty((height, width, 3), np.uint8)
    for top, left in product(range(0, height, side), range(0, width, side)):
        piece = pixels[top : top + side, left : left + side]
        x, y = box.left + left * step_x, box.top + top * step_y
        rows, columns = piece.shape[:2]
        piece[:] = _resample_piece(level, Box(x, y, x + columns * step_x, y + rows * step_y), columns, rows)
    return pixels


def _resample_piece(level: Level, box: Box, width: int, height: int) -> Pixels:
    whole = [round(edge) for edge in box]
    if np.allclose([*box, box.width, box.height], [*whole, width, height], rtol=0, atol=1e-6):
        return read_padded(level, *whole)
    # Reading the filter's whole reach makes a pixel's value the same in any box.
    reach = math.ceil(LOBES * max(1, box.width / width, box.height / height))
    left, top = _widen(box.left, level.width, -reach), _widen(box.top, level.height, -reach)
    right, bottom = _widen(box.right, level.width, reach), _widen(box.bottom, level.height, reach)
    inner = Box(box.left - left, box.top - top, box.right - left, box.bottom - top)
    return resize(read_padded(level, left, top, right, bottom), inner, width, height)


def _widen(edge: float, length: int, reach: int) -> int:
    """Move an edge outwards, but not off the slide, where white would bleed in."""
    edge = round(edge, 6)
    if reach < 0:
        return min(math.floor(edge), max(0, math.floor(edge) + reach))
    return max(math.ceil(edge), min(length, math.ceil(edge) + reach))


def read_padded(level: Level, left: int, top: int, right: int, bottom: int) -> Pixels:
    require_readable(right - left, bottom - top)
    x0, y0, x1, y1 = max(left, 0), max(top, 0), min(right, level.width), min(bottom, level.height)
    if (x0, y0, x1, y1) == (left, top, right, bottom):
        return level.read(slice(top, bottom), slice(left, right))
    pixels = np.full((bottom - top, right - left, 3), 255, np.uint8)
    if x0 < x1 and y0 < y1:
        pixels[y0 - top : y1 - top, x0 - left : x1 - left] = level.read(slice(y0, y1), slice(x0, x1))
    return pixels
