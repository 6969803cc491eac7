"""Planning a slide's segmentation: its grid, its store, and the tiles that are left. Free of torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from napari_pluto.analysis.resolution import require_detail
from napari_pluto.analysis.tissue.finding import erased_tissue, find_tissue
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.locks import folder_lock
from napari_pluto.models.cards import file_digest
from napari_pluto.models.instances.card import HeadCard, read_card
from napari_pluto.models.runtime.quality import BALANCED, Quality
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileGrid, TileIndex, tile_grid
from napari_pluto.storage.annotations.regions import merge_regions
from napari_pluto.storage.objects.store import Manifest, ObjectStore, StoredTile, store_in

TILE_SIDE = 960
"""At this size, margins add a fifth to the work, and a tile takes a few hundred megabytes while it is worked on."""


@dataclass(frozen=True)
class Coverage:
    """How much of a region a store covers, tile by tile."""

    grid: TileGrid
    store: ObjectStore
    region: shapely.Geometry | None
    """It is None for the whole slide, and empty for the tissue of a slide that has none."""

    def to_cover(self, tile: TileIndex) -> shapely.Geometry | None:
        """The area that a tile must cover to replace what is stored of it, or None for the whole tile."""
        share, earlier = self._share(tile), self.store.covered(tile)
        return None if share is None or earlier is None else share.union(earlier)

    def without_area(self, area: shapely.Geometry) -> Iterator[tuple[TileIndex, StoredTile]]:
        """The stored tiles that reach into an area, each without its objects in that area."""
        for tile in self.grid.plan(area, None):
            covered = self.store.covered(tile)
            covered = self._reach(tile) if covered is None else covered
            if covered.intersection(area).area > 1e-6:
                covered = covered.difference(area)
                yield tile, StoredTile(self.store.read(tile).objects.within(covered), covered)

    def _reach(self, tile: TileIndex) -> shapely.Geometry:
        """The core with some slack, since a polygon's centre may lie just outside the core that owns it."""
        return shapely.box(*self.grid.core(tile)).buffer(self.grid.margin * self.grid.scale, join_style="mitre")

    def _share(self, tile: TileIndex) -> shapely.Geometry | None:
        """The part of the region that matters to a tile, or None if that is all of the tile."""
        if self.region is None:
            return None
        core = self._reach(tile)
        if self.region.covers(core.intersection(shapely.box(*whole_box(self.store.manifest)))):
            return None
        return merge_regions(part for part in shapely.get_parts(self.region.intersection(core)) if part.area)

    def is_stored(self, tile: TileIndex) -> bool:
        covered = self.store.covered(tile)
        if covered is None or covered.is_empty:
            return covered is None
        share = self._share(tile)
        return share is not None and share.difference(covered).area < 1e-6


@dataclass(frozen=True)
class SegmentationPlan(Coverage):
    slide: Slide
    head: Path
    tiles: list[TileIndex]
    """The tiles that are still to do, in order."""

    @property
    def gland_pieces(self) -> ObjectStore:
        """Where the parts of glands that each tile sees are kept, to be joined."""
        return ObjectStore(self.store.folder / "pieces", self.store.manifest)

    def within(self, region: shapely.Geometry) -> "SegmentationPlan":
        """For a part of its region."""
        wanted = set(self.grid.plan(region, None))
        return replace(self, region=region, tiles=[tile for tile in self.tiles if tile in wanted]).without_stored()

    def in_strips(self, across: int) -> "SegmentationPlan":
        """In this order a tile's neighbours come soon after it, however wide the slide is."""
        return replace(self, tiles=sorted(self.tiles, key=lambda tile: (tile[0] // across, tile[1], tile[0])))

    def without_stored(self) -> "SegmentationPlan":
        return replace(self, tiles=[tile for tile in self.tiles if not self.is_stored(tile)])


def missing_tiles(store: ObjectStore, region: shapely.Geometry | None) -> list[TileIndex]:
    """The tiles that a store lacks for a region. This needs neither the slide nor the head."""
    made = store.manifest
    scale = made.tile_width / made.tile_side if made.tile_width else made.head_mpp / made.mpp
    coverage = Coverage(tile_grid(made.width, made.height, scale, made.tile_side, made.tile_margin), store, region)
    return [tile for tile in coverage.grid.plan(region, None) if not coverage.is_stored(tile)]


def plan_segmentation(
    store: SlideStore,
    head: Path,
    region: shapely.Geometry | None = None,
    *,
    view: shapely.Geometry | None = None,
    start: tuple[float, float] | None = None,
    quality: Quality = BALANCED,
    tissue_only: bool = True,
    is_corrected: bool = True,
    progress: Progress = SILENT,
) -> SegmentationPlan:
    """A `region` keeps only the objects inside it, and a `view` takes whole tiles; with neither, the region is the
    slide's tissue. Tiles go outwards from `start`.
    """
    slide, card = store.slide, read_card(head)
    grid = grid_for(slide, card, quality=quality)
    manifest = Manifest(
        slide_name=store.name,
        slide_fingerprint=store.identity,
        width=slide.width,
        height=slide.height,
        mpp=slide.require_mpp(),
        head_name=head.stem,
        head_sha256=file_digest(head),
        head_mpp=card.mpp,
        backbone=f"{card.backbone.id}@{card.backbone.revision}",
        tile_side=grid.side,
        tile_margin=grid.margin,
        quality=quality.name,
        tile_width=grid.side * grid.scale,
        kind=card.kind,
    )
    is_chosen = region is not None or view is not None
    if tissue_only and not is_chosen:
        region = tissue_region(store, card.kind, is_corrected, progress)
    tiles = grid.plan(view if region is None else region, start)
    if is_chosen and not tiles:
        raise PlutoError(f"That area lies outside {slide.path.name}. Choose an area on the slide.")
    return SegmentationPlan(grid, store_in(store.folder, manifest), region, slide, head, tiles).without_stored()


def tissue_region(store: SlideStore, kind: str, is_corrected: bool, progress: Progress) -> shapely.Geometry:
    """The area in which a kind of object is looked for, when no region is given."""
    region = find_tissue(store, progress, is_corrected=is_corrected).region
    if not OBJECT_KINDS[kind].is_large:
        return region
    return _with_lumens(region, erased_tissue(store, progress) if is_corrected else shapely.Polygon())


def _with_lumens(tissue: shapely.Geometry, erased: shapely.Geometry) -> shapely.Geometry:
    """A wide lumen is a hole in the tissue, and its gland's centre is there. Holes that the user has made stay."""
    holes = [shapely.Polygon(ring) for part in shapely.get_parts(tissue) for ring in part.interiors]
    shapely.prepare(erased)
    lumens = [hole for hole in holes if not erased.intersects(hole) or erased.intersection(hole).area < 1]
    return shapely.union_all([tissue, *lumens]) if lumens else tissue


def grid_for(slide: Slide, card: HeadCard, side: int = TILE_SIDE, quality: Quality = BALANCED) -> TileGrid:
    """Tiles overlap by one whole attention window, so neighbours compute the same tokens where they meet."""
    require_detail(slide, card.mpp, "this head needs")
    mpp, window = slide.require_mpp(), card.network.window
    scale = card.mpp * quality.coarsening / mpp
    return tile_grid(slide.width, slide.height, scale, max(1, side // window) * window, window // 2)


@contextmanager
def sole_writer(plan: SegmentationPlan, progress: Progress = SILENT) -> Iterator[SegmentationPlan]:
    """Keep other runs from the plan's store, and give what is left to do once it is this run's turn.

    Otherwise one run's part of a tile could replace another's.
    """
    plan.store.create()
    with folder_lock(plan.store.folder, progress, f"Another run is segmenting {plan.slide.path.name}. Waiting for it."):
        # Every write is under this lock, so these are from a run that was killed.
        for scratch in plan.store.folder.glob("**/tiles/.*.part"):
            scratch.unlink(missing_ok=True)
        yield plan.without_stored()
