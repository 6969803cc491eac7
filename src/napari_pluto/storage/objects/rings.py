"""Stored outlines as plain arrays of points, which are drawn and written faster than shapely's polygons."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from napari_pluto.arrays import Floats, Labels
from napari_pluto.geometry import Box

_ONE_RING = b"\x01\x03\0\0\0\x01\0\0\0"
"""How WKB begins for a little-endian polygon without holes. A count of points follows, and then the points."""
_HEADER_BYTES, _POINT_BYTES = len(_ONE_RING) + 4, 16


class Rings(NamedTuple):
    points: Floats
    """(N, 2): x and y of one closed ring after another."""
    lengths: Labels
    owners: Labels
    """For each ring, the number of its polygon."""


def rings_of(wkb: pa.BinaryArray) -> Rings:
    sizes = pc.binary_length(wkb).to_numpy() - _HEADER_BYTES
    if pc.all(pc.starts_with(wkb, _ONE_RING)).as_py() and (sizes > 0).all() and not (sizes % _POINT_BYTES).any():
        points = np.frombuffer(
            pc.binary_replace_slice(wkb, 0, _HEADER_BYTES, b"").buffers()[2], "<f8", sizes.sum() // 8
        )
        return Rings(points.reshape(-1, 2), sizes // _POINT_BYTES, np.arange(len(wkb)))
    parts, owners = shapely.get_parts(shapely.from_wkb(wkb, on_invalid="ignore"), return_index=True)
    rings, of_part = shapely.get_rings(parts, return_index=True)
    return Rings(shapely.get_coordinates(rings), shapely.get_num_coordinates(rings), owners[of_part])


def wkb_of(polygons: NDArray[np.object_]) -> pa.BinaryArray:
    """The bytes that shapely would write. Plain polygons are put together here, in a fraction of its time."""
    counts = shapely.get_num_coordinates(polygons)
    has_one_ring = (shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON) & (counts > 0)
    if not has_one_ring.all() or shapely.get_num_interior_rings(polygons).any() or shapely.has_z(polygons).any():
        return pa.array(shapely.to_wkb(polygons), pa.binary())

    def cut(values: NDArray[Any], sizes: Labels) -> pa.BinaryArray:
        buffers = [None, pa.py_buffer(np.r_[0, sizes.cumsum()].astype(np.int32)), pa.py_buffer(values)]
        return pa.Array.from_buffers(pa.binary(), len(sizes), buffers)

    points = cut(shapely.get_coordinates(polygons), counts * _POINT_BYTES)
    return pc.binary_join_element_wise(_ONE_RING, cut(counts.astype("<u4"), np.full(len(counts), 4)), points, b"")


def fill(labels: Labels, box: Box, rings: Rings, values: Labels) -> None:
    """In a map of `box`, give each polygon's value to the pixels whose centres are inside it."""
    if not len(rings.points):
        return
    height, width = labels.shape
    x, y = rings.points.T
    # With the slack, a point on a pixel's centre falls the same way whatever the box.
    y = (y - box.top) * (height / box.height) - (0.5 + 1e-6)
    first_rows = np.ceil(y).clip(0, height).astype(np.int32)
    rises, ends = np.diff(first_rows), np.cumsum(rings.lengths)
    rises[ends[:-1] - 1] = 0
    edges = np.flatnonzero(rises)
    which, rows = _expand(np.minimum(first_rows[edges], first_rows[edges + 1]), np.abs(rises[edges]))
    edges = edges[which]
    x0, y0 = x[edges], y[edges]
    crossings = x0 + (rows - y0) * (x[edges + 1] - x0) / (y[edges + 1] - y0)
    crossings = np.ceil((crossings - box.left) * (width / box.width) - (0.5 + 1e-6)).clip(0, width).astype(np.int64)
    owners = np.repeat(rings.owners, rings.lengths)[edges]
    # Sorted by polygon, row and column, the crossings pair up into the runs of pixels that are inside.
    stride = height * width + 1
    places = np.sort(owners * stride + rows * width + crossings)
    starts, lengths = places[:-1:2], places[1::2] - places[:-1:2]
    runs, pixels = _expand(starts % stride, lengths)
    labels.put(pixels, values[starts // stride][runs])


def _expand(starts: Labels, lengths: Labels) -> tuple[Labels, Labels]:
    """For every number in every range: which range, and the number."""
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) + (starts + lengths - np.cumsum(lengths))[which]
