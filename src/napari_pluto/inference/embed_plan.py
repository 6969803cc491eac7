"""Planning a slide's embedding: its grid, its store, and the tiles that it wants. Free of torch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from napari_pluto.arrays import Mask
from napari_pluto.errors import PlutoError
from napari_pluto.inference.jobs import require_detail
from napari_pluto.inference.tissue import find_tissue
from napari_pluto.models.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.results.embeddings import Embeddings, Origin
from napari_pluto.results.embeddings_store import EmbeddingStore, embedding_store_for
from napari_pluto.results.tiles import MAX_CELLS, Tiles
from napari_pluto.slide.cell_grid import CellGrid, Places
from napari_pluto.slide.slide import Slide, level_for
from napari_pluto.slide.tiling import snapped

_BLURRED_FROM = 1.5
"""The enlargement at which tiles are plainly softer than those of a scan at their own resolution."""
_BLOCK_PIXELS = 1792
_BLOCK_TILES = 32
_SOURCE_PIXELS = 4096
"""A read cannot be cancelled, so a slide without a pyramid gets smaller blocks."""


@dataclass(frozen=True, eq=False)
class EmbedJob:
    slide: Slide
    grid: CellGrid
    store: EmbeddingStore
    wanted: Mask
    """(rows, columns) of the grid."""

    def within(self, region: shapely.Geometry) -> "EmbedJob":
        """For those of its tiles whose cells overlap a level-0 region."""
        return replace(self, wanted=self.wanted & self.grid.cells_in(region))

    def missing(self, stored: Embeddings) -> Mask:
        missing = self.wanted.copy()
        columns, rows = self.grid.places(stored.tiles.corners).T
        missing[rows, columns] = False
        return missing

    def result(self) -> Embeddings | None:
        """The wanted tiles, row by row, whatever order they were stored in. None while any is missing."""
        stored = self.store.reopened().embeddings()
        places = self.grid.places(stored.tiles.corners)
        rows = np.flatnonzero(self.wanted[places[:, 1], places[:, 0]])
        if len(rows) < np.count_nonzero(self.wanted):
            return None
        rows = rows[np.lexsort(places[rows].T)]
        tiles = Tiles(stored.tiles.corners[rows], self.grid.side, self.grid.step)
        return replace(stored, tiles=tiles, rows=rows, origin=self.store.manifest.origin)

    def blocks(self, missing: Mask) -> Iterator[tuple[Places, Places]]:
        """For each square of neighbours with work to do: its wanted tiles, and those of them that are missing."""
        shrink = self.grid.scale * level_for(self.slide.levels, self.grid.scale).width / self.slide.width
        side = min(_BLOCK_TILES, max(1, int(min(_BLOCK_PIXELS, _SOURCE_PIXELS / shrink) // self.grid.stride)))
        for top in range(0, len(missing), side):
            for left in np.unique(np.flatnonzero(missing[top : top + side].any(axis=0)) // side) * side:
                square = np.s_[top : top + side, left : left + side]
                wanted, to_do = (np.argwhere(cells[square])[:, ::-1] for cells in (self.wanted, missing))
                yield wanted + np.array([left, top]), to_do + np.array([left, top])


def plan_embedding(
    slide: Slide,
    settings: EmbeddingSettings,
    root: Path,
    region: shapely.Geometry | None = None,
    tissue_only: bool = True,
    on_tissue_progress: Callable[[int, int], None] = lambda done, total: None,
) -> EmbedJob:
    """For a region's tiles, or else the tissue's, or else all."""
    grid, store = cell_grid_for(slide, settings), native_store(slide, settings, root)
    if region is not None:
        wanted = region_cells(slide, grid, region)
    elif tissue_only:
        wanted = grid.cells_on(find_tissue(slide, root, on_tissue_progress).mask)
    else:
        wanted = np.ones(grid.shape, bool)
    # Embeddings must not depend on whether the viewer has built an overview.
    own_levels = tuple(level for level in slide.levels if not level.cached)
    return EmbedJob(replace(slide, levels=own_levels), grid, store, wanted)


def region_cells(slide: Slide, grid: CellGrid, region: shapely.Geometry) -> Mask:
    if not (cells := grid.cells_in(region)).any():
        raise PlutoError(f"The region lies outside {slide.path.name}. Give it in the slide's level-0 pixels.")
    return cells


def cell_grid_for(slide: Slide, settings: EmbeddingSettings) -> CellGrid:
    require_detail(slide, settings.tile_mpp, f"tiles at {settings.tile_mpp:g} need")
    scale = snapped(settings.tile_mpp / slide.require_mpp())
    grid = CellGrid(slide.width, slide.height, scale, settings.tile_size, settings.stride)
    if math.prod(grid.shape) > MAX_CELLS:
        raise PlutoError(
            f"{slide.path.name} would have over {MAX_CELLS:,} tiles. Check its mpp, or give larger or coarser tiles."
        )
    return grid


def native_store(slide: Slide, settings: EmbeddingSettings, root: Path) -> EmbeddingStore:
    grid = cell_grid_for(slide, settings)
    origin = Origin(settings=settings.model_dump(), backbone_identity=backbone_identity(settings.backbone))
    origin = on_slide(origin, slide)
    spelt = (origin.model_copy(update={"settings": spelling}) for spelling in settings.spellings())
    stores = [embedding_store_for(root, each, grid.side, grid.step) for each in spelt]
    store = next((each for each in stores if each.exists), stores[0])
    # The slide, or the backbone's file, may have been renamed since the store was made.
    return replace(store, manifest=store.manifest.model_copy(update={"origin": origin}))


def on_slide(origin: Origin, slide: Slide) -> Origin:
    facts = {
        # A name that is not valid Unicode cannot go into JSON as it is.
        "slide_name": slide.path.name.encode(errors="backslashreplace").decode(),
        "slide_fingerprint": slide.fingerprint,
        "slide_size": (slide.width, slide.height),
        "mpp": slide.mpp,
    }
    return origin.model_copy(update=facts)


def doubts(origin: Origin, has_tiles: bool) -> list[str]:
    """What to warn of, about a slide's embeddings."""
    name, mpp, tile_mpp = origin.slide_name or "the slide", origin.mpp, origin.settings.get("tile_mpp")
    if not has_tiles:
        return [f"No tissue was found in {name}. --all-area takes it even so."]
    if mpp and isinstance(tile_mpp, float) and mpp >= _BLURRED_FROM * tile_mpp:
        return [
            f"{name} is much coarser, at {mpp:g} microns per pixel, than the {tile_mpp:g} that its tiles need. "
            "They lack fine detail, so results may be wrong."
        ]
    return []
