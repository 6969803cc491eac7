"""Drawing tiles of tissue at random: first a file, each as often as the next, then a resolution, then a place."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from numpy.random import Generator

from napari_pluto import locations
from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import Box
from napari_pluto.inference.tissue import find_tissue
from napari_pluto.results.regions import read_region
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from pluto_training.pretraining.catalogue import read_entry, read_shelves, shelf_shares
from pluto_training.pretraining.finding import Found
from pluto_training.pretraining.recipe import Tiles

_OPEN_FILES = 32
_KEPT_OPEN_FROM_BYTES = 200_000
"""Smaller files are quick to open, and would only push the others out."""
_MOST_TRIES, _MOST_PLACES = 200, 8
_MAX_FIELD_PX = 2048
"""An image up to this size is a field that someone chose, and tissue is not looked for in it."""
_ENLARGEMENT = 1.1
_LEAST_SIDE = 16
_LEAST_CONTRAST = 4


@dataclass(frozen=True)
class _Opened:
    slide: Slide
    rows: np.ndarray | None = None
    """The running count of the tissue's cells, row by row."""
    packed: np.ndarray | None = None
    columns: int = 0
    regions: Sequence[shapely.Geometry] = ()


class Sampler:
    """A `TileSource` over a catalogue. `mpps` are the sources' own resolutions, where the user has given them."""

    def __init__(self, catalogue: Path, weights: Sequence[float], mpps: Sequence[float | None], tiles: Tiles) -> None:
        self.catalogue, self.mpps, self.tiles = catalogue, mpps, tiles
        self.shelves = read_shelves(catalogue)
        self.shares = shelf_shares(self.shelves, weights, tiles)

    def __call__(self, visit: Generator, random: Generator, faults: list[str]) -> Pixels:
        fault = "The tiles are blank."
        for _ in range(_MOST_TRIES):
            shelf = self.shelves[visit.choice(len(self.shelves), p=self.shares)]
            # An image may be a single tile, which a batch should not hold twice.
            entry = read_entry(
                self.catalogue, shelf.first + int((random if shelf.kind == "image" else visit).integers(shelf.count))
            )
            try:
                if (tile := self._tile(_open(entry, self.mpps[shelf.source] or entry.mpp), random)) is not None:
                    return tile
            except (PlutoError, OSError) as error:
                faults.append(fault := one_line(error))
        raise PlutoError(f"No tile of tissue was found in {_MOST_TRIES} tries. {fault}")

    def _tile(self, opened: _Opened, random: Generator) -> Pixels | None:
        """A blank place is drawn again on the same slide and at the same resolution, which keeps both in balance."""
        slide, size = opened.slide, self.tiles.size
        room = min(slide.width, slide.height)
        steps = [mpp / slide.mpp for mpp in self.tiles.mpps] if slide.mpp else []
        # A picture of unknown resolution, or one that holds no whole tile at any, is taken as it is.
        step = random.choice([each for each in steps if each >= 1 / _ENLARGEMENT and each * size <= room] or [1.0])
        size = min(size, room)
        span = size * step
        last = np.array([slide.width, slide.height]) - span
        for _ in range(_MOST_PLACES):
            centre = _place(opened, random)
            left, top = map(int, random.uniform(0, last) if centre is None else np.clip(centre - span / 2, 0, last))
            tile = slide.read_resized(Box(left, top, left + span, top + span), size, size)
            if tile[::3, ::3].std(axis=(0, 1)).max() >= _LEAST_CONTRAST:
                return tile
        return None


def _place(opened: _Opened, random: Generator) -> np.ndarray | None:
    """A level-0 point on an annotation or on tissue, if either is known."""
    if len(opened.regions):
        region = opened.regions[random.integers(len(opened.regions))]
        points = random.uniform(region.bounds[:2], region.bounds[2:], (32, 2))
        return np.vstack([points[shapely.contains_xy(region, *points.T)], region.point_on_surface().coords])[0]
    if opened.rows is None or opened.packed is None:
        return None
    row = np.searchsorted(opened.rows, random.integers(opened.rows[-1]), side="right")
    column = random.choice(np.flatnonzero(np.unpackbits(opened.packed[row])))
    cell = np.divide((opened.slide.width, opened.slide.height), (opened.columns, len(opened.rows)))
    return (np.array([column, row]) + random.random(2)) * cell


def _open(entry: Found, mpp: float | None) -> _Opened:
    is_small = entry.is_image and entry.path.stat().st_size < _KEPT_OPEN_FROM_BYTES
    opened = (_attempt.__wrapped__ if is_small else _attempt)(entry, mpp, os.getpid())
    if isinstance(opened, str):
        raise PlutoError(opened)
    return opened


@lru_cache(_OPEN_FILES)
def _attempt(entry: Found, mpp: float | None, process: int) -> _Opened | str:
    """Or why not. A forked process must not share its parent's open files, so `process` is part of the key."""
    try:
        return _with_places(open_slide(entry.path, mpp), entry)
    except PlutoError as error:
        return one_line(error)


def _with_places(slide: Slide, entry: Found) -> _Opened:
    if min(slide.width, slide.height) < _LEAST_SIDE:
        raise PlutoError(f"{slide.path.name} is under {_LEAST_SIDE} px wide.")
    if entry.annotations:
        with warnings.catch_warnings(action="ignore"):  # They are about labels and details, which are not used.
            region = read_region(entry.annotations, slide)
        parts = shapely.get_parts(shapely.clip_by_rect(region, 0, 0, slide.width, slide.height))
        if not len(parts):
            raise PlutoError(f"The annotations of {entry.annotations.name} lie off {slide.path.name}.")
        slide.require_mpp()
        return _Opened(slide, regions=parts)
    if entry.is_image and (slide.mpp is None or max(slide.width, slide.height) <= _MAX_FIELD_PX):
        return _Opened(slide)
    mask = find_tissue(slide, locations.results_dir()).mask
    if not mask.any():
        raise PlutoError(f"No tissue was found on {slide.path.name}.")
    return _Opened(slide, mask.sum(axis=1).cumsum(), np.packbits(mask, axis=1), mask.shape[1])
