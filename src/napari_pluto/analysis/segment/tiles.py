"""Segmenting a slide, several tiles at a time. torch is imported only when a tile needs the network."""

from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.analysis.seen import Seen
from napari_pluto.analysis.segment.field import find_in_field, tile_objects
from napari_pluto.analysis.segment.glands import GlandFinder
from napari_pluto.analysis.segment.plan import SegmentationPlan
from napari_pluto.analysis.warm import LastModel
from napari_pluto.errors import Check
from napari_pluto.geometry import Box
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.models.cards import file_digest
from napari_pluto.models.runtime.quality import BALANCED, Quality
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileGrid, TileIndex
from napari_pluto.storage.objects.objects import NO_OBJECTS, Objects, joined
from napari_pluto.storage.objects.outlines import trace_with_ids
from napari_pluto.storage.objects.store import ObjectStore, StoredTile

if TYPE_CHECKING:
    from napari_pluto.models.instances.segmenter import Segmenter

SegmentTiles = Callable[[SegmentationPlan, "Segmenter", Check], Generator[tuple[TileIndex, StoredTile], None, None]]
_GLIMPSE_REACH = 48
_last = LastModel["Segmenter"]()


def segment_planned_tiles(
    plan: SegmentationPlan, segmenter: "Segmenter", check: Check = lambda: None
) -> Generator[tuple[TileIndex, StoredTile], None, None]:
    """Give each tile's objects in order. They cover all that the stored tile did, so they can replace it.

    `check` is called several times a second, from other threads, and may raise to stop.
    """
    find = _finder(plan.slide, plan.grid, segmenter, plan.gland_pieces)

    def work(task: tuple[TileIndex, shapely.Geometry | None], check: Check) -> tuple[TileIndex, StoredTile]:
        tile, covered = task
        return tile, StoredTile(find(tile, covered, check), covered)

    # The number of lanes depends on the whole slide, so that a resumed run rounds numbers as the first one did.
    with segmenter.lanes(plan.grid.rows * plan.grid.columns) as lanes:
        yield from in_lanes(work, ((tile, plan.to_cover(tile)) for tile in plan.tiles), lanes.pool, lanes.count, check)


def first_glimpse(
    plan: SegmentationPlan, segmenter: "Segmenter", point: tuple[float, float], check: Check = lambda: None
) -> StoredTile | None:
    """Some of the first tile's objects near a point, at a fraction of the tile's cost, so that they show at once."""
    if not plan.tiles or plan.store.has(tile := plan.tiles[0]):
        return None
    if OBJECT_KINDS[segmenter.card.kind].is_large:
        objects = GlandFinder(plan.slide, plan.grid, segmenter, plan.gland_pieces).uncut(tile, check)
    else:
        core, reach = plan.grid.core(tile), _GLIMPSE_REACH * plan.grid.scale
        near = shapely.Point(np.clip(point, core[:2], core[2:])).buffer(reach, cap_style="square")
        objects = segment_tile(plan.slide, plan.grid, tile, segmenter, near, check)
    # It claims to cover nothing, so the tile is still done in full.
    return StoredTile(objects.within(plan.region), shapely.Polygon())


def segment_tile(
    slide: Slide,
    grid: TileGrid,
    tile: TileIndex,
    segmenter: "Segmenter",
    area: shapely.Geometry | None = None,
    check: Check = lambda: None,
) -> Objects:
    """The objects that this tile owns. Given an `area`, only those in it."""
    return _finder(slide, grid, segmenter)(tile, area, check)


def segment_grid(slide: Slide, grid: TileGrid, segmenter: "Segmenter") -> Objects:
    """All of a small slide's objects, with nothing stored."""
    find = _finder(slide, grid, segmenter)
    return joined(find(tile, None, lambda: None) for tile in grid.plan(None, None))


def _finder(
    slide: Slide, grid: TileGrid, segmenter: "Segmenter", gland_pieces: ObjectStore | None = None
) -> Callable[[TileIndex, shapely.Geometry | None, Check], Objects]:
    if OBJECT_KINDS[segmenter.card.kind].is_large:
        return GlandFinder(slide, grid, segmenter, gland_pieces).owned
    return lambda tile, area, check: nuclei_in_tile(slide, grid, segmenter, tile, area, check)[0]


def nuclei_in_tile(
    slide: Slide, grid: TileGrid, segmenter: "Segmenter", tile: TileIndex, area: shapely.Geometry | None, check: Check
) -> tuple[Objects, Seen | None]:
    """Only the part of the tile that the area needs is put through the network."""
    core = shapely.box(*grid.core(tile))
    if area is not None and area.disjoint(core):
        return NO_OBJECTS, None
    wanted = None if area is None else Box(*area.intersection(core).bounds)
    if (field := find_in_field(slide, grid, tile, wanted, segmenter, check)) is None:
        return NO_OBJECTS, None
    polygons, ids = trace_with_ids(field.labels, field.box, grid.core(tile))
    return tile_objects(slide, grid, tile, polygons, field.names[ids].tolist()).within(area), field.seen


def warm_segmenter(head: Path, device: str, progress: Progress = SILENT, quality: Quality = BALANCED) -> "Segmenter":
    """The last head that was used stays loaded."""

    def load() -> "Segmenter":
        from napari_pluto.models.instances.segmenter import load_segmenter

        return load_segmenter(head, device, progress, quality)

    return _last.get((head, file_digest(head), device, quality), load, progress)
