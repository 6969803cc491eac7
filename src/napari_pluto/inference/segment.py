"""Segmenting a slide tile by tile. torch is imported only when a tile needs the network."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_pluto import locations
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone_file import OnDownload
from napari_pluto.models.cards import HeadCard, file_digest, find_head, read_card
from napari_pluto.results.objects import Objects, measure
from napari_pluto.results.outlines import Polygons, trace
from napari_pluto.results.regions import merge_regions, read_region
from napari_pluto.results.segmentation import Segmentation
from napari_pluto.results.store import Manifest, Part, Store, store_for
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileGrid, TileIndex, tile_grid

if TYPE_CHECKING:
    from napari_pluto.models.segmenter import Segmenter

TILE_SIDE = 480
"""Small enough that a laptop finishes a tile, and so obeys Cancel, within a second."""
_GLIMPSE_SIDE = 192
STORE_FOLDER = "pluto-results"
_MAX_ENLARGEMENT = 4
_BLANK_RANGE = 10
_IDS_A_TILE = 100_000


@dataclass(frozen=True)
class Job:
    slide: Slide
    head: Path
    grid: TileGrid
    store: Store
    region: shapely.Geometry | None
    tiles: list[TileIndex]
    """Those that are still to do, in order."""


def segment(
    slide: Slide | str | os.PathLike[str],
    head: str | os.PathLike[str] = "nuclei",
    *,
    region: shapely.Geometry | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Segmentation:
    """Find a slide's objects with a head that is given by name or by file. Stored tiles are not done again.

    `region` is a shapely shape in level-0 pixels, or a GeoJSON file. Results are stored under `out`, or else
    where the viewer finds them. `on_progress` is told how many tiles are done, and of how many.
    """
    slide = slide if isinstance(slide, Slide) else open_slide(slide)
    if region is not None:
        region = merge_regions([region]) if isinstance(region, shapely.Geometry) else read_region(Path(region))
    job = plan_job(slide, find_head(os.fspath(head)), store_root(out), region)
    if job.tiles:
        segmenter = warm_segmenter(job.head, device)
        on_progress(0, len(job.tiles))
        for done, (tile, part) in enumerate(run_job(job, segmenter), start=1):
            job.store.write(tile, part)
            on_progress(done, len(job.tiles))
    return Segmentation(job.store, region)


def store_root(out: str | os.PathLike[str] | None) -> Path:
    return locations.results_dir() if out is None else Path(out).absolute() / STORE_FOLDER


def plan_job(
    slide: Slide,
    head: Path,
    root: Path,
    region: shapely.Geometry | None = None,
    *,
    view: shapely.Geometry | None = None,
    start: tuple[float, float] | None = None,
) -> Job:
    """A `region` keeps only the objects inside it; a `view` takes whole tiles. Tiles go outwards from `start`."""
    card = read_card(head)
    grid = grid_for(slide, card)
    manifest = Manifest(
        slide_name=slide.path.name,
        slide_fingerprint=slide.fingerprint,
        width=slide.width,
        height=slide.height,
        mpp=slide.require_mpp(),
        head_name=head.stem,
        head_sha256=file_digest(head),
        head_mpp=card.mpp,
        backbone=f"{card.backbone.id}@{card.backbone.revision}",
        tile_side=grid.side,
        tile_margin=grid.margin,
    )
    store = store_for(root, manifest)
    tiles = grid.plan(view if region is None else region, start)
    if not tiles:
        raise PlutoError(f"That area lies outside {slide.path.name}. Choose an area on the slide.")
    wanted = [tile for tile in tiles if not _is_stored(store, tile, _share(grid, tile, region))]
    return Job(slide, head, grid, store, region, wanted)


def grid_for(slide: Slide, card: HeadCard, side: int = TILE_SIDE) -> TileGrid:
    """Tiles overlap by one whole attention window, so neighbours compute the same tokens where they meet."""
    mpp, window = slide.require_mpp(), card.network.window
    if mpp > _MAX_ENLARGEMENT * card.mpp:
        raise PlutoError(
            f"{slide.path.name} is too coarse at {mpp:g} microns per pixel: this head needs "
            f"{_MAX_ENLARGEMENT * card.mpp:g} or finer. Check the mpp, or use a closer scan."
        )
    return tile_grid(slide.width, slide.height, card.mpp / mpp, max(1, side // window) * window, window // 2)


def run_job(job: Job, segmenter: "Segmenter") -> Iterator[tuple[TileIndex, Part]]:
    """Each tile's part, to be stored in place of any earlier one, all of whose area it covers too."""
    for tile in job.tiles:
        covered = _share(job.grid, tile, job.region)
        if covered is not None and (earlier := _stored_part(job.store, tile)):
            covered = None if earlier.covered is None else covered.union(earlier.covered)
        yield tile, Part(segment_tile(job.slide, job.grid, tile, segmenter).within(covered), covered)


def first_glimpse(job: Job, segmenter: "Segmenter", point: tuple[float, float]) -> Part | None:
    """The first tile's objects near a point, at a quarter of the tile's cost, so that something shows at once."""
    if not job.tiles or job.store.has(tile := job.tiles[0]):
        return None
    core, fine = job.grid.core(tile), grid_for(job.slide, segmenter.card, _GLIMPSE_SIDE)
    column, row = np.clip(point, np.add(core[:2], 0.01), np.subtract(core[2:], 0.01)) // (fine.side * fine.scale)
    small = int(column), int(row)
    polygons = _outline(job.slide, fine, small, segmenter)
    objects = _measure(polygons, job.slide, job.grid, tile, segmenter.card)
    # It claims to cover nothing, so the tile is still done in full.
    return Part(objects.within(shapely.box(*core)).within(job.region), shapely.Polygon())


def segment_tile(slide: Slide, grid: TileGrid, tile: TileIndex, segmenter: "Segmenter") -> Objects:
    """The objects that this tile owns."""
    return _measure(_outline(slide, grid, tile, segmenter), slide, grid, tile, segmenter.card)


def _outline(slide: Slide, grid: TileGrid, tile: TileIndex, segmenter: "Segmenter") -> Polygons:
    field = grid.field(tile)
    box = field.scaled(grid.scale, grid.scale)
    pixels = slide.read_resized(box, int(field.width), int(field.height))
    if all(np.ptp(pixels[..., channel]) <= _BLANK_RANGE for channel in range(3)):
        return np.empty(0, object)
    return trace(segmenter.instances(pixels, grid.padding(tile)), box, grid.core(tile))


def _measure(polygons: Polygons, slide: Slide, grid: TileGrid, tile: TileIndex, card: HeadCard) -> Objects:
    first_id = 1 + (tile[1] * grid.columns + tile[0]) * _IDS_A_TILE
    return measure(polygons, card.classes[0], slide.require_mpp(), first_id)


def warm_segmenter(head: Path, device: str, on_download: OnDownload | None = None) -> "Segmenter":
    """The last head that was used stays loaded."""
    return _load(head, file_digest(head), device, on_download)


@lru_cache(maxsize=1)
def _load(head: Path, digest: str, device: str, on_download: OnDownload | None) -> "Segmenter":
    from napari_pluto.models.segmenter import load_segmenter

    return load_segmenter(head, device, on_download)


def _share(grid: TileGrid, tile: TileIndex, region: shapely.Geometry | None) -> shapely.Geometry | None:
    """The part of the region that matters to a tile, or None if that is all of the tile."""
    # With some slack, since a polygon's centre may lie just outside the core that owns it.
    core = shapely.box(*grid.core(tile)).buffer(grid.margin * grid.scale, join_style="mitre")
    if region is None or region.covers(core):
        return None
    return merge_regions(part for part in shapely.get_parts(region.intersection(core)) if part.area)


def _is_stored(store: Store, tile: TileIndex, share: shapely.Geometry | None) -> bool:
    part = _stored_part(store, tile)
    if part is None or part.covered is None:
        return part is not None
    return share is not None and share.difference(part.covered).area < 1e-6


def _stored_part(store: Store, tile: TileIndex) -> Part | None:
    try:
        return store.read(tile) if store.has(tile) else None
    except PlutoError:  # A damaged tile is simply done again.
        return None
