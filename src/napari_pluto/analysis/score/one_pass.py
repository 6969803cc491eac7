"""Typing, measuring and mapping in the segmenter's own pass, while each tile's pixels and tokens are at hand.

It calls what the separate stages call, and stores what they would. They follow it, and fill in whatever it left.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import shapely

from napari_pluto.analysis.cell_types.predict import Typist
from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.score.areas import polygons_of
from napari_pluto.analysis.score.measure import Measurer
from napari_pluto.analysis.segment.plan import SegmentationPlan
from napari_pluto.analysis.segment.tiles import nuclei_in_tile
from napari_pluto.analysis.tissue.finding import find_tissue
from napari_pluto.errors import Check
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.formats.chunks import keeping_pixels
from napari_pluto.slide.tiling import TileIndex
from napari_pluto.storage.maps.store import SIDE
from napari_pluto.storage.nuclei.whole_cells import neighbourhood_um
from napari_pluto.storage.objects.store import StoredTile
from napari_pluto.storage.objects.summaries import is_user_tile
from napari_pluto.storage.segmentation.segmentation import Segmentation

if TYPE_CHECKING:
    from napari_pluto.models.instances.segmenter import Segmenter

_KEPT_PIXELS = 64 * 2**20
_NUCLEUS_UM = 24
STRIP = 6
"""Tiles across. The kept pixels hold the two rows of a strip that a 40× scan's whole cells wait for."""
_FEWEST_MAP_TILES = 4
"""A smaller map is left to its own stage. There each tile has more threads, so its numbers may round differently."""

Job = Callable[[Check], object]


@contextmanager
def pixels_kept(store: SlideStore) -> Iterator[None]:
    """Meanwhile, all that reads the slide's finest level shares its latest pixels."""
    slide = store.slide
    store.slide = keeping_pixels(slide, _KEPT_PIXELS)
    try:
        yield
    finally:
        store.slide = slide


def with_neighbours(
    store: SlideStore, area: shapely.Geometry, expansion_um: float, is_corrected: bool
) -> shapely.Geometry:
    """With the rim of tissue whose nuclei hem in its cells, so that those measure as they do in the whole slide."""
    rim = area.buffer((neighbourhood_um(expansion_um) + _NUCLEUS_UM) / store.require_mpp(), quad_segs=2)
    return area | polygons_of(rim & find_tissue(store, is_corrected=is_corrected).region)


@dataclass(frozen=True)
class OnePass:
    store: SlideStore
    found: Segmentation
    """The nuclei to type and measure, once they are segmented."""
    types: Path | None
    expansion_um: float | None
    mapping: MapTissue | None
    device: str
    progress: Progress

    def tiles(
        self, plan: SegmentationPlan, segmenter: "Segmenter", check: Check
    ) -> Generator[tuple[TileIndex, StoredTile], None, None]:
        """As `segment_planned_tiles`. The caller stores each tile before it asks for the next."""
        with ExitStack() as held:
            typist = None
            if self.types:
                typist = held.enter_context(Typist.of(self.store, self.found.source, self.types, self.progress))
                typist.warm_up(self.device)
            waiting, ready = defaultdict[TileIndex, list[Job]](list), deque[Job]()
            turns = {tile: turn for turn, tile in enumerate(plan.tiles)}
            for tiles, job in (*self._measuring(plan), *self._mapping(plan, held)):
                if awaited := [tile for tile in tiles if tile in turns]:
                    waiting[max(awaited, key=turns.__getitem__)].append(job)

            def work(task: tuple[TileIndex, shapely.Geometry | None], check: Check) -> tuple[TileIndex, StoredTile]:
                # Jobs that are ready come first, lest their pixels be dropped.
                while job := _first(ready):
                    check()
                    job(check)
                tile, covered = task
                nuclei, seen = nuclei_in_tile(plan.slide, plan.grid, segmenter, tile, covered, check)
                if typist:
                    typist.type(tile, nuclei.within(self._region()), check, seen)
                return tile, StoredTile(nuclei, covered)

            lanes = held.enter_context(segmenter.lanes(plan.grid.rows * plan.grid.columns))
            tasks = ((tile, plan.to_cover(tile)) for tile in plan.tiles)
            for tile, part in held.enter_context(closing(in_lanes(work, tasks, lanes.pool, lanes.count, check))):
                yield tile, part
                ready.extend(waiting.pop(tile, ()))
            list(in_lanes(lambda job, check: job(check), ready, lanes.pool, lanes.count, check))

    def _region(self) -> shapely.Geometry | None:
        """A copy, since a shape that is prepared for searches serves one thread at a time."""
        return copy(self.found.region)

    def _measuring(self, plan: SegmentationPlan) -> Iterator[tuple[list[TileIndex], Job]]:
        """Each job, after the tiles that it waits for. Whole cells need the nuclei across the seams."""
        source = self.found.source
        drawn = list(filter(is_user_tile, source.tiles()))

        def measure(tile: TileIndex, around: list[TileIndex], _: Check) -> None:
            among = [*filter(plan.store.has, around), *drawn]
            Measurer(self.store, source, self._region(), self.expansion_um, among).measure(tile)

        for tile in plan.tiles:
            around = [(tile[0] + x, tile[1] + y) for x, y in product((-1, 0, 1), repeat=2)]
            yield around if self.expansion_um else [tile], partial(measure, tile, around)

    def _mapping(self, plan: SegmentationPlan, held: ExitStack) -> Iterator[tuple[list[TileIndex], Job]]:
        if self.mapping is None:
            return
        tissue_map = self.mapping.begin(self.store, self.progress)
        if not tissue_map.missing_tiles() or math.prod(tissue_map.grid.tiles_across) < _FEWEST_MAP_TILES:
            return
        mapper = held.enter_context(self.mapping.sole_mapper(self.store, tissue_map, self.progress))

        def map_tile(tile: TileIndex, check: Check) -> None:
            self.progress.stored(tissue_map.stored_tiles.folder, mapper.map(tile, check))

        step = SIDE * tissue_map.square / (plan.grid.side * plan.grid.scale)
        for tile in mapper.missing:
            columns, rows = (range(int(each * step), math.ceil((each + 1) * step)) for each in tile)
            yield [(column, row) for column in columns for row in rows], partial(map_tile, tile)


def _first(jobs: deque[Job]) -> Job | None:
    with suppress(IndexError):  # Another lane may take the last one at any time.
        return jobs.popleft()
    return None
