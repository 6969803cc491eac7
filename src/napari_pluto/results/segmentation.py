"""What `segment` returns."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import shapely

from napari_pluto.results.export import export
from napari_pluto.results.objects import SCHEMA, Objects
from napari_pluto.results.outlines import Polygons
from napari_pluto.results.store import Store


@dataclass(frozen=True)
class Segmentation:
    """A slide's stored objects, or those in a region of it. They are read from disk when asked for."""

    store: Store
    region: shapely.Geometry | None = None

    def __len__(self) -> int:
        return sum(len(objects) for objects in self.batches())

    def batches(self) -> Iterator[Objects]:
        for tile in self.store.tiles():
            yield self.store.read(tile).objects.within(self.region)

    def table(self) -> pa.Table:
        """One row an object: id, class, x, y, area_um2, bbox, and geometry as WKB."""
        return pa.concat_tables([SCHEMA.empty_table(), *(objects.table for objects in self.batches())])

    def polygons(self) -> Polygons:
        """Shapely polygons in level-0 pixels, in the order of `table`."""
        return Objects(self.table()).polygons()

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a `.geojson` file for QuPath, or a `.csv` file."""
        export(self.batches(), Path(path))
