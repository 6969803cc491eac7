"""The slides and images that a process has open, and where their tissue or annotations lie."""

import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.random import Generator

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.regions import kept_and_left_out, read_named_regions
from pluto_training.pretraining.data.finding import TissueFile
from pluto_training.pretraining.data.slide_tissue import tissue_mask

_MOST_FILES, _MOST_IMAGE_PIXELS = 32, 150_000_000
_KEPT_FROM_PIXELS = 300_000
"""Smaller images are quick to open, and would only push the others out."""
_MAX_FIELD_PX = 2048
"""An image up to this size is a field that someone chose, and tissue is not looked for in it."""
_LEAST_SIDE = 16


@dataclass(frozen=True)
class Opened:
    slide: Slide
    rows: np.ndarray | None = None
    """The running count of the tissue mask's true pixels, row by row."""
    packed: np.ndarray | None = None
    columns: int = 0
    regions: Sequence[shapely.Geometry] = ()

    def place(self, random: Generator) -> np.ndarray | None:
        """A level-0 point on an annotation or on tissue, if either is known."""
        if len(self.regions):
            region = self.regions[int(random.integers(len(self.regions)))]
            points = random.uniform(region.bounds[:2], region.bounds[2:], (32, 2))
            return np.vstack([points[shapely.contains_xy(region, *points.T)], region.point_on_surface().coords])[0]
        if self.rows is None or self.packed is None:
            return None
        row = np.searchsorted(self.rows, random.integers(self.rows[-1]), side="right")
        column = random.choice(np.flatnonzero(np.unpackbits(self.packed[row])))
        cell = np.divide((self.slide.width, self.slide.height), (self.columns, len(self.rows)))
        return (np.array([column, row]) + random.random(2)) * cell


class OpenFiles:
    def __init__(self) -> None:
        self._process = os.getpid()
        self._recent: OrderedDict[tuple[TissueFile, float | None], tuple[Opened | str, int]] = OrderedDict()
        """For each file: the open slide or why it cannot be used, and how many pixels it holds in memory."""
        self._lock = threading.Lock()

    def open(self, entry: TissueFile, mpp: float | None) -> Opened:
        with self._lock:
            return self._open(entry, mpp)

    def _open(self, entry: TissueFile, mpp: float | None) -> Opened:
        if self._process != os.getpid():  # A forked process must not share its parent's handles.
            self._process, self._recent = os.getpid(), OrderedDict()
        opened, pixels = self._recent.pop((entry, mpp)) if (entry, mpp) in self._recent else _attempt(entry, mpp)
        if not 0 < pixels < _KEPT_FROM_PIXELS:
            while self._recent and self._is_full(pixels):
                self._recent.popitem(last=False)
            self._recent[entry, mpp] = opened, pixels
        if isinstance(opened, str):
            raise PlutoError(opened)
        return opened

    def _is_full(self, coming: int) -> bool:
        held = sum(pixels for _, pixels in self._recent.values())
        return len(self._recent) >= _MOST_FILES or held + coming > _MOST_IMAGE_PIXELS


def _attempt(entry: TissueFile, mpp: float | None) -> tuple[Opened | str, int]:
    try:
        slide = open_slide(entry.path, mpp)
        return _with_places(slide, entry), entry.is_image * slide.width * slide.height
    except PlutoError as error:
        return one_line(error), 0


def _with_places(slide: Slide, entry: TissueFile) -> Opened:
    if min(slide.width, slide.height) < _LEAST_SIDE:
        raise PlutoError(f"{slide.path.name} is under {_LEAST_SIDE} px wide.")
    region = holes = None
    if entry.annotations:
        with warnings.catch_warnings(action="ignore"):  # They are about labels and details, which are not used.
            region, holes = kept_and_left_out(read_named_regions(entry.annotations, slide))
    if entry.annotations and region is not None:
        parts = shapely.get_parts(shapely.clip_by_rect(region, 0, 0, slide.width, slide.height))
        if not len(parts):
            raise PlutoError(f"The annotations of {entry.annotations.name} lie off {slide.path.name}.")
        slide.require_mpp()
        return Opened(slide, regions=parts)
    if holes is None and entry.is_image and (slide.mpp is None or max(slide.width, slide.height) <= _MAX_FIELD_PX):
        return Opened(slide)
    mask = tissue_mask(slide)
    if holes is not None:
        x, y = (np.argwhere(mask)[:, ::-1] + 0.5).T * [[slide.width / mask.shape[1]], [slide.height / len(mask)]]
        mask[mask] = ~shapely.contains_xy(holes, x, y)
    if not mask.any():
        raise PlutoError(f"No tissue was found on {slide.path.name}.")
    return Opened(slide, mask.sum(axis=1).cumsum(), np.packbits(mask, axis=1), mask.shape[1])
