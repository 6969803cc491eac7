"""A batch of found objects: one row each, as they are stored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import ArrayLike

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.geometry import Box
from napari_pluto.storage.objects.outlines import DECIMALS, Polygons
from napari_pluto.storage.objects.rings import wkb_of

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

    @cached_property
    def extent(self) -> Box:
        bounds = self.bounds if len(self) else np.zeros((1, 4))
        return Box(*bounds[:, :2].min(axis=0).tolist(), *bounds[:, 2:].max(axis=0).tolist())

    def rows(self, is_wanted: Mask) -> "Objects":
        return Objects(self.table.filter(pa.array(is_wanted, pa.bool_())))

    def touching(self, area: shapely.Geometry) -> "Objects":
        box = np.array(area.bounds)
        overlaps = (self.bounds[:, :2] <= box[2:]) & (self.bounds[:, 2:] >= box[:2])
        near = self.rows(overlaps[:, 0] & overlaps[:, 1])
        shapely.prepare(area)
        return near.rows(shapely.intersects(area, near.polygons()))

    def polygons(self, rows: Mask | Labels | slice = slice(None)) -> Polygons:
        return shapely.from_wkb(self.table["geometry"].to_numpy()[rows])

    def within(self, region: shapely.Geometry | None) -> "Objects":
        """Those whose centres are in `region`, if there is one."""
        return self if region is None else self.rows(are_within(region, *self.centres.T))


def are_within(region: shapely.Geometry, x: Floats, y: Floats) -> Mask:
    """The nudge gives a centre on the border of two regions to just one of them."""
    shapely.prepare(region)
    return shapely.contains_xy(region, x + 1e-4, y + 3.7e-5)


NO_OBJECTS = Objects(SCHEMA.empty_table())


def joined(batches: Iterable[Objects]) -> Objects:
    return Objects(pa.concat_tables([NO_OBJECTS.table, *(objects.table for objects in batches)]))


def measure(polygons: Polygons, class_name: str | Sequence[str], mpp: float, first_id: int) -> Objects:
    """`class_name` is one for all, or one for each."""
    names = [class_name] * len(polygons) if isinstance(class_name, str) else list(class_name)
    return measured(polygons, names, first_id + np.arange(len(polygons)), mpp**2)


def measured(polygons: Polygons, class_names: ArrayLike, ids: ArrayLike, um2_per_pixel: float | Floats) -> Objects:
    x, y = shapely.get_coordinates(shapely.centroid(polygons)).round(DECIMALS).T
    columns = [
        ids,
        class_names,
        x,
        y,
        (shapely.area(polygons) * um2_per_pixel).round(3),
        pa.StructArray.from_arrays(list(shapely.bounds(polygons).T), EDGES),
        wkb_of(polygons),
    ]
    return Objects(pa.table(columns, schema=SCHEMA))
