"""Tracing a map a tile at a time, and joining the polygons that cross tiles.

A polygon is a set of squares that share sides. It is traced from its sides directly, in time that grows with their
number: a union of boxes takes minutes over a speckled map.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array
from skimage.measure import label as connected_parts

from napari_pluto.arrays import Labels
from napari_pluto.storage.maps.store import SIDE, Tile
from napari_pluto.storage.objects.pixel_sides import in_ring_order, ring_numbers

_SIDE = np.dtype([("owner", "i4"), ("x", "i4"), ("y", "i4"), ("heading", "i1"), ("label", "u1")])
"""A square's side, which starts at (x, y) and runs clockwise round its polygon."""
_STEPS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
_STARTS = ((0, 0), (1, 0), (1, 1), (0, 1))
"""By heading: the top, right, bottom and left side."""

Sides = NDArray[np.void]


def joined_outlines(tiles: Iterable[tuple[Tile, Labels]]) -> Iterator[tuple[Labels, NDArray[np.object_]]]:
    """Batches of labels and their valid polygons, whose corners count squares.

    Only the sides of polygons that reach a tile's border are held until the end.
    """
    held, count = [np.empty(0, _SIDE)], 0
    for tile, labels in tiles:
        parts = connected_parts(labels, connectivity=1)
        sides = _sides(parts, labels, tile)
        is_held = np.isin(sides["owner"], np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]]))
        yield _polygons(sides[~is_held])
        held.append(sides[is_held])
        held[-1]["owner"] += count
        count += parts.max()
    joined = _without_shared(np.concatenate(held), count + 1)
    for label in np.unique(joined["label"]):
        yield _polygons(joined[joined["label"] == label])


def _sides(parts: Labels, labels: Labels, tile: Tile) -> Sides:
    padded, found = np.pad(parts, 1), []
    neighbours = padded[:-2, 1:-1], padded[1:-1, 2:], padded[2:, 1:-1], padded[1:-1, :-2]
    for heading, (beyond, (x, y)) in enumerate(zip(neighbours, _STARTS, strict=True)):
        rows, columns = at = np.nonzero((parts != beyond) & (parts > 0))
        found.append(sides := np.empty(len(rows), _SIDE))
        sides["owner"], sides["label"], sides["heading"] = parts[at], labels[at], heading
        sides["x"], sides["y"] = columns + x + tile[0] * SIDE, rows + y + tile[1] * SIDE
    return np.concatenate(found)


def _without_shared(sides: Sides, owners: int) -> Sides:
    """A side that two tiles have with one label lies within a polygon, and makes their two parts one."""
    is_upright = sides["heading"] % 2 == 1
    on_border = np.flatnonzero(np.where(is_upright, sides["x"], sides["y"]) % SIDE == 0)
    border = sides[on_border]
    middles = 2 * np.column_stack([border["x"], border["y"]]) + _STEPS[border["heading"]]
    order = np.lexsort((*middles.T, border["label"]))
    is_pair = (np.diff(middles[order], axis=0) == 0).all(axis=1) & (np.diff(border["label"][order]) == 0)
    one, other = on_border[order[:-1][is_pair]], on_border[order[1:][is_pair]]
    links = csr_array((np.ones(len(one)), (sides["owner"][one], sides["owner"][other])), (owners, owners))
    kept = np.delete(sides, np.concatenate([one, other]))
    kept["owner"] = csgraph.connected_components(links, directed=False)[1][kept["owner"]]
    return kept


def _polygons(sides: Sides) -> tuple[Labels, NDArray[np.object_]]:
    if not (count := len(sides)):
        return np.empty(0, int), np.empty(0, object)
    width, height = int(sides["x"].max()) + 1, int(sides["y"].max()) + 1
    keys = ((sides["owner"].astype(np.int64) * height + sides["y"]) * width + sides["x"]) * 4 + sides["heading"]
    sides, keys = sides[order := np.argsort(keys)], keys[order]
    headings = sides["heading"]
    ends, following = keys - headings + 4 * (_STEPS @ [1, width])[headings], np.empty(count, np.int32)
    # Where a polygon touches itself at a corner, the turn outwards comes last and wins. No ring then touches itself.
    for turn in (1, 0, -1):
        wanted = ends + (headings + turn) % 4
        places = np.searchsorted(keys, wanted).clip(max=count - 1)
        np.copyto(following, places, casting="unsafe", where=keys[places] == wanted)

    # A ring's first side starts at its top-left corner, so a polygon's first ring is its shell.
    rings = ring_numbers(following)
    firsts = np.sort(np.unique(rings, return_index=True)[1])
    path = in_ring_order(following, firsts)
    is_first = np.r_[True, np.diff(rings[path]) != 0]
    is_corner = is_first | np.r_[True, np.diff(headings[path]) != 0]
    corners = sides[path[is_corner]]
    outlines = shapely.linearrings(corners["x"], corners["y"], indices=np.cumsum(is_first[is_corner]) - 1)
    _, shells, polygons = np.unique(sides["owner"][firsts], return_index=True, return_inverse=True)
    return sides["label"][firsts[shells]], shapely.polygons(outlines, indices=polygons)
