"""What `segment` returns."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import shapely

from napari_pluto.results.export import export, exported_columns
from napari_pluto.results.objects import SCHEMA, Objects
from napari_pluto.results.outlines import Polygons
from napari_pluto.results.store import Store
from napari_pluto.results.summaries import Tile


@dataclass(frozen=True)
class Segmentation:
    """A slide's stored objects, or those in a region of it. They are read from disk when asked for."""

    store: Store
    region: shapely.Geometry | None = None

    def __len__(self) -> int:
        return sum(self._count(tile) for tile in self._tiles())

    def batches(self) -> Iterator[Objects]:
        return (self.store.read(tile).objects.within(self.region) for tile in self._tiles())

    def table(self) -> pa.Table:
        """One row an object: id, class, x, y, area_um2, bbox, and geometry as WKB."""
        return pa.concat_tables([SCHEMA.empty_table(), *(objects.table for objects in self.batches())])

    def polygons(self) -> Polygons:
        """Shapely polygons in level-0 pixels, in the order of `table`."""
        return Objects(self.table()).polygons()

    def export(
        self, path: str | os.PathLike[str], on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> None:
        """Write a `.geojson` file for QuPath, or a `.csv` file. `on_progress` is told tiles done, and of how many."""
        columns = exported_columns(Path(path))

        def batches() -> Iterator[Objects]:
            tiles = self._tiles()
            for done, tile in enumerate(tiles):
                on_progress(done, len(tiles))
                yield self.store.read_columns(tile, columns).within(self.region)

        export(batches(), Path(path))

    def _tiles(self) -> list[Tile]:
        if self.region is None:
            return self.store.tiles()
        shapely.prepare(self.region)
        return [tile for tile in self.store.tiles() if self.region.intersects(self._extent(tile))]

    def _count(self, tile: Tile) -> int:
        if self.region is None or self.region.covers(self._extent(tile)):
            return self.store.summary(tile).count
        return len(self.store.read_columns(tile, ["x", "y"]).within(self.region))

    def _extent(self, tile: Tile) -> shapely.Polygon:
        left, top, right, bottom = self.store.summary(tile).extent
        return shapely.box(left - 1, top - 1, right + 1, bottom + 1)
