"""Planning a slide's embedding: its grid, its store, and the tiles that it wants. Free of torch."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import shapely

from napari_pluto.analysis.resolution import require_detail
from napari_pluto.analysis.tissue.finding import find_tissue
from napari_pluto.arrays import Mask
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.backbone.files import find_files
from napari_pluto.models.backbone.starting_weights import BUILT_IN
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.embedding_grid import EmbeddingGrid, Places
from napari_pluto.slide.slide import Slide, level_for
from napari_pluto.slide.tiling import snapped
from napari_pluto.storage.embeddings.embeddings import IMPORTED, Embeddings, Origin
from napari_pluto.storage.embeddings.store import EmbeddingStore, embedding_store_for, list_embedding_stores
from napari_pluto.storage.embeddings.tiles import MAX_SQUARES, Tiles
from napari_pluto.wording import option

_BLURRED_FROM = 1.5
"""From this enlargement on, tiles are visibly blurrier than those of a scan at their own resolution."""
_BLOCK_PIXELS = 1792
_BLOCK_TILES = 32
_SOURCE_PIXELS = 4096
"""A read cannot be cancelled, so a slide without a pyramid gets smaller blocks."""


@dataclass(frozen=True, eq=False)
class EmbeddingPlan:
    grid: EmbeddingGrid
    store: EmbeddingStore
    wanted: Mask
    """(rows, columns) of the grid."""

    def missing(self, stored: Embeddings) -> Mask:
        missing = self.wanted.copy()
        columns, rows = self.grid.places(stored.tiles.corners).T
        missing[rows, columns] = False
        return missing

    def finished(self) -> Embeddings:
        """Those of the wanted tiles that are stored, row by row, whatever order they were stored in."""
        stored = self.store.reopened().embeddings()
        places = self.grid.places(stored.tiles.corners)
        rows = np.flatnonzero(self.wanted[places[:, 1], places[:, 0]])
        rows = rows[np.lexsort(places[rows].T)]
        tiles = Tiles(stored.tiles.corners[rows], self.grid.side, self.grid.step)
        return replace(stored, tiles=tiles, rows=rows, origin=self.store.manifest.origin)

    def result(self) -> Embeddings | None:
        """All the wanted tiles, or None while any is missing."""
        found = self.finished()
        return found if len(found) >= np.count_nonzero(self.wanted) else None

    def blocks(self, slide: Slide, missing: Mask) -> Iterator[tuple[Places, Places]]:
        """Yield the wanted tiles and the missing tiles of each block of neighbours that has any missing."""
        shrink = self.grid.scale * level_for(slide.levels, self.grid.scale).width / slide.width
        side = min(_BLOCK_TILES, max(1, int(min(_BLOCK_PIXELS, _SOURCE_PIXELS / shrink) // self.grid.stride)))
        for top in range(0, len(missing), side):
            for left in np.unique(np.flatnonzero(missing[top : top + side].any(axis=0)) // side) * side:
                square = np.s_[top : top + side, left : left + side]
                wanted, to_do = (np.argwhere(squares[square])[:, ::-1] for squares in (self.wanted, missing))
                yield wanted + np.array([left, top]), to_do + np.array([left, top])


def plan_embedding(
    store: SlideStore,
    settings: EmbeddingSettings,
    region: shapely.Geometry | None = None,
    tissue_only: bool = True,
    progress: Progress = SILENT,
    embeddings: EmbeddingStore | None = None,
) -> EmbeddingPlan:
    """Plan for a region's tiles, or else the tissue's, or else all. `embeddings` is their store, if that is known."""
    grid = tile_grid_for(store, settings)
    embeddings = embeddings or native_store(store, settings, backbone_identity(settings.backbone))
    if region is not None:
        wanted = region_tiles(store, grid, region)
    elif tissue_only:
        wanted = grid.squares_on(find_tissue(store, progress).mask)
    else:
        wanted = np.ones(grid.shape, bool)
    return EmbeddingPlan(grid, embeddings, wanted)


def region_tiles(slide: Slide | SlideStore, grid: EmbeddingGrid, region: shapely.Geometry) -> Mask:
    if not (squares := grid.squares_in(region)).any():
        raise PlutoError(f"The region lies outside {slide.path.name}. Give it in the slide's level-0 pixels.")
    return squares


def tile_grid_for(slide: Slide | SlideStore, settings: EmbeddingSettings) -> EmbeddingGrid:
    require_detail(slide, settings.tile_mpp, f"tiles at {settings.tile_mpp:g} need")
    scale = snapped(settings.tile_mpp / slide.require_mpp())
    grid = EmbeddingGrid(slide.width, slide.height, scale, settings.tile_size, settings.stride)
    if math.prod(grid.shape) > MAX_SQUARES:
        raise PlutoError(
            f"{slide.path.name} would have over {MAX_SQUARES:,} tiles. Check its mpp, or give larger or coarser tiles."
        )
    return grid


def native_store(store: SlideStore, settings: EmbeddingSettings, identity: str) -> EmbeddingStore:
    """Where the embeddings that are made here with these settings and weights are stored, or will be."""
    grid = tile_grid_for(store, settings)
    origin = on_slide(Origin(settings=settings.model_dump(), backbone_identity=identity), store)
    found = embedding_store_for(store.folder, origin, grid.side, grid.step)
    if not found.exists:
        same = (each for each in _stores_with(store, settings) if each.manifest.origin.backbone_identity == identity)
        found = next(same, found)
    # The slide, or the backbone's file, may have been renamed since the store was made.
    origin = origin.model_copy(update={"glass": origin.glass or found.manifest.origin.glass})
    return replace(found, manifest=found.manifest.model_copy(update={"origin": origin}))


def existing_store(store: SlideStore, settings: EmbeddingSettings) -> EmbeddingStore | None:
    """The store that has tiles for these settings. If the backbone is no longer there, it is matched by its name."""
    if not (origins := [each.manifest.origin for each in _stores_with(store, settings)]):
        return None
    identity = next((each.backbone_identity for each in origins if each.settings["backbone"] == settings.backbone), "")
    with suppress(ModelError):
        identity = backbone_identity(settings.backbone)
    found = native_store(store, settings, identity)
    return found if found.exists else None


def require_normalisation(store: SlideStore, backbone: str) -> None:
    """Pathology models of one architecture differ in it, so none is assumed for a project's first embeddings."""
    if backbone in BUILT_IN or not (files := find_files(backbone)).lacks_preprocessor:
        return
    identity = files.identity()
    stored = (each for slide in store.project.stores() for each in list_embedding_stores(slide.folder)[0])
    if not any(each.manifest.origin.backbone_identity == identity for each in stored):
        raise ModelError(
            f"{files.name} has no preprocessor_config.json, so how to normalise its pixels is not known. Put one in "
            'its folder, or in a downloaded copy, with the values of its model card: {"image_mean": [R, G, B], '
            '"image_std": [R, G, B]}.'
        )


def _stores_with(store: SlideStore, settings: EmbeddingSettings) -> Iterator[EmbeddingStore]:
    for each in list_embedding_stores(store.folder)[0]:
        origin = each.manifest.origin
        if not origin.is_imported and origin.mpp == store.mpp and has_settings(origin, settings):
            yield each


def has_settings(origin: Origin, settings: EmbeddingSettings) -> bool:
    """Whether all but the backbone's name is the same. A default may be recorded either by its value or as None."""
    try:
        return EmbeddingSettings(**origin.settings | {"backbone": settings.backbone}) == settings
    except ModelError:  # Such as a depth that this backbone does not have.
        return False


def identity_of(backbone: str) -> str:
    """Like `backbone_identity`, but it also accepts the name of imported features."""
    return backbone if backbone.startswith(IMPORTED) else backbone_identity(backbone)


def on_slide(origin: Origin, store: SlideStore) -> Origin:
    fields = {
        "slide_name": store.name,
        "slide_fingerprint": store.identity,
        "slide_size": (store.width, store.height),
        "glass": store.glass or origin.glass,
        "mpp": store.mpp,
    }
    return origin.model_copy(update=fields)


def embedding_warnings(origin: Origin, has_tiles: bool) -> list[str]:
    """The warnings that go with a slide's embeddings."""
    name, mpp, tile_mpp = origin.slide_name or "the slide", origin.mpp, origin.settings.get("tile_mpp")
    if not has_tiles:
        return [f"No tissue was found in {name}. {option('all_area')} takes it even so."]
    if mpp and isinstance(tile_mpp, float) and mpp >= _BLURRED_FROM * tile_mpp:
        return [
            f"{name} is much coarser, at {mpp:g} microns per pixel, than the {tile_mpp:g} that its tiles need. "
            "They lack fine detail, so results may be wrong."
        ]
    return []
