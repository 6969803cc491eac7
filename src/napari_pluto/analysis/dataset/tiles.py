"""Cutting a slide's named regions into tiles, with a folder for each name."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely

from napari_pluto.analysis.dataset.pieces import Piece, Plan, class_number, piece_name, region_key, slide_key
from napari_pluto.analysis.dataset.tables import TILE_TABLE
from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box, checked_mpp
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.locations import is_reserved_name
from napari_pluto.slide.tiling import snapped
from napari_pluto.storage.annotations.left_out import is_exclusion
from napari_pluto.storage.corrections.corrections import Corrections
from napari_pluto.storage.corrections.database import SlideRecord
from napari_pluto.storage.datasets.manifest import MANIFEST, DatasetManifest, ImageOrigin

TILE_SIZES = (16, 4096)
_LEAST_COVER = 0.75
_MOST_CANDIDATES = 250_000


@dataclass(frozen=True)
class Tiling:
    size: int = 224
    mpp: float = 0.5
    most: int = 500
    """The most tiles of one class from one slide. They are spread evenly."""

    def __post_init__(self) -> None:
        checked_mpp(self.mpp)
        if not TILE_SIZES[0] <= self.size <= TILE_SIZES[1] or self.most < 1:
            raise PlutoError("Give a tile size from {} to {} px, and at least one tile a class.".format(*TILE_SIZES))

    def record_in(self, manifest: DatasetManifest) -> None:
        if manifest.images and (manifest.tile_size, manifest.mpp) != (self.size, self.mpp):
            raise PlutoError(
                f"That data set has tiles of {manifest.tile_size} px at {manifest.mpp} microns per pixel. "
                "Give the same, or export to a new folder."
            )
        manifest.tile_size = self.size


def plan_tiles(
    corrections: Corrections, mpp: float, manifest: DatasetManifest, tiling: Tiling, warn: Callable[[str], None]
) -> Plan:
    """Plan the tiles that lie mostly within their class's regions, and overlap no unsure area."""
    slide, plan = corrections.slide, Plan()
    side = tiling.size * snapped(tiling.mpp / mpp)
    unsure = shapely.union_all([each for kind in OBJECT_KINDS for each in replace(corrections, kind=kind).unsure()])
    for folder, area in _areas_by_folder(corrections, manifest).items():
        regions = shapely.get_parts(area)
        found = [(region, box) for region in regions for box in _boxes(region, side, slide, unsure).tolist()]
        if not found:
            warn(f"No '{folder}' region of {slide.path.name} has room for a tile, which is {side * mpp:.0f} µm wide.")
        for row in np.linspace(0, len(found) - 1, min(len(found), tiling.most)).round().astype(int):
            plan.append(partial(_tile, slide, folder, found[row][0], Box(*found[row][1]), tiling))
    return plan


def _areas_by_folder(corrections: Corrections, manifest: DatasetManifest) -> dict[str, shapely.Geometry]:
    """The area of each class. Where regions overlap, the smaller one decides."""
    regions = sorted((each for each in corrections.regions() if each.label), key=lambda each: each.geometry.area)
    outlines = np.array([each.geometry for each in regions], object)
    tree, areas = shapely.STRtree(outlines), defaultdict(list)
    for row, region in enumerate(regions):
        if is_exclusion(region.label):  # A hole in the others, and no class.
            continue
        near = tree.query(region.geometry)
        smaller = outlines[[other for other in near if other < row or is_exclusion(regions[other].label)]]
        areas[_folder(region.label, manifest)].append(region.geometry.difference(shapely.union_all(smaller)))
    return {folder: shapely.union_all(parts) for folder, parts in areas.items()}


def _folder(label: str, manifest: DatasetManifest) -> str:
    """A name that every system allows. Names that differ only in case are one class."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", label.replace(": ", " "))[:60].strip(". ") or "_"
    if is_reserved_name(name) or name.lower() in (MANIFEST, TILE_TABLE):
        name = f"_{name}"
    return manifest.classes[class_number(manifest, name) - 1]


def _boxes(region: shapely.Geometry, side: float, slide: SlideRecord, unsure: shapely.Geometry) -> Floats:
    """(N, 4) boxes from a grid that is centred on the region, so that a region of one tile's size gets a tile."""
    if region.area < _LEAST_COVER * side**2:
        return np.empty((0, 4))
    bounds = np.reshape(region.bounds, (2, 2)).clip(0, [slide.width, slide.height])
    counts = np.maximum(1, np.floor(np.ptp(bounds, axis=0) / side + 1 - _LEAST_COVER))
    first = (bounds.mean(axis=0) - counts * side / 2).round()
    every = int(np.ceil(np.sqrt(counts.prod() / _MOST_CANDIDATES)))
    rows, columns = np.mgrid[: counts[1] : every, : counts[0] : every].reshape(2, -1)
    corners = (first + np.column_stack([columns, rows]) * side).clip(0, None)
    corners = np.minimum(corners, [slide.width - side, slide.height - side])
    boxes = np.hstack([corners, corners + side])[(corners >= 0).all(axis=1)]
    shapely.prepare([region, unsure])
    tiles = shapely.box(*boxes.T)
    is_kept = shapely.covers(region, tiles)
    is_partial = ~is_kept & shapely.intersects(region, tiles)
    is_kept[is_partial] = shapely.area(shapely.intersection(region, tiles[is_partial])) >= _LEAST_COVER * side**2
    return boxes[is_kept & (shapely.disjoint(unsure, tiles) | shapely.touches(unsure, tiles))]


def _tile(slide: SlideRecord, folder: str, region: shapely.Geometry, box: Box, tiling: Tiling) -> Piece:
    name = piece_name(slide, box, folder, tiling.size)
    files = (f"{folder}/{name}.png",)
    origin = ImageOrigin(slide=slide_key(slide), region=region_key(region), box=box, mpp=tiling.mpp, files=files)
    return Piece(name, origin, (tiling.size, tiling.size))
