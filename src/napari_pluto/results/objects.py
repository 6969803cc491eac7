"""A batch of found objects: one row each, as they are stored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import shapely

from napari_pluto.arrays import Floats, Mask
from napari_pluto.results.outlines import DECIMALS, Polygons

EDGES = ("xmin", "ymin", "xmax", "ymax")
SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        ("class", pa.string()),
        ("x", pa.float64()),
        ("y", pa.float64()),
        ("area_um2", pa.float64()),
        ("bbox", pa.struct([(edge, pa.float64()) for edge in EDGES])),
        ("geometry", pa.binary()),
    ]
)


@dataclass(frozen=True)
class Objects:
    table: pa.Table

    def __len__(self) -> int:
        return self.table.num_rows

    @cached_property
    def centres(self) -> Floats:
        """(N, 2): x and y."""
        return np.column_stack([self.table["x"].to_numpy(), self.table["y"].to_numpy()])

    @cached_property
    def bounds(self) -> Floats:
        """(N, 4): left, top, right and bottom."""
        return np.column_stack([edge.to_numpy() for edge in self.table["bbox"].flatten()])

    def polygons(self, rows: Mask | slice = slice(None)) -> Polygons:
        return shapely.from_wkb(self.table["geometry"].to_numpy()[rows])

    def within(self, region: shapely.Geometry | None) -> "Objects":
        """Those whose centres are in `region`, if there is one."""
        if region is None:
            return self
        # The nudge gives a centre on the border of two regions to just one of them.
        x, y = (self.centres + np.array([1e-4, 3.7e-5])).T
        return Objects(self.table.filter(pa.array(shapely.contains_xy(region, x, y), pa.bool_())))


def measure(polygons: Polygons, class_name: str, mpp: float, first_id: int) -> Objects:
    x, y = shapely.get_coordinates(shapely.centroid(polygons)).round(DECIMALS).T
    columns = [
        first_id + np.arange(len(polygons)),
        [class_name] * len(polygons),
        x,
        y,
        (shapely.area(polygons) * mpp**2).round(3),
        pa.StructArray.from_arrays(list(shapely.bounds(polygons).T), EDGES),
        shapely.to_wkb(polygons),
    ]
    return Objects(pa.table(columns, schema=SCHEMA))
