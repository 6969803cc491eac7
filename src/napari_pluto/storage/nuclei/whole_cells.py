"""Whole cells: each nucleus grown by a distance, and parted from each neighbour by the line midway between them.

That line depends on the two nuclei alone. So cells never overlap, and are the same in whatever batch they are made.
"""

from typing import NamedTuple

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Labels
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.objects.outlines import DECIMALS, Polygons
from napari_pluto.storage.objects.rings import rings_of

USUAL_EXPANSION_UM = 5.0
"""As in QuPath."""
SEARCH_UM = 1.5
"""How far past a cell's outline its membrane may lie."""
_SIDES, _CORNERS = 24, 48


class Rays(NamedTuple):
    """(N, rays): distances in microns from each nucleus's centre, in evenly spread directions."""

    nucleus: Floats
    """To its convex hull."""
    grown: Floats
    """To where the cell would end if it had no neighbours."""
    border: Floats
    """To the nearest line between it and a neighbour."""

    def areas_um2(self) -> Floats:
        return np.pi * np.mean(np.minimum(self.grown, self.border) ** 2, axis=1)


def directions(count: int) -> Floats:
    """(count, 2): x and y."""
    angles = np.arange(count) * 2 * np.pi / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def neighbourhood_um(expansion_um: float) -> float:
    """Nuclei whose outlines are further apart than this do not bear on each other's cells."""
    return 2 * (expansion_um + SEARCH_UM)


def cast_rays(nuclei: Objects, mpp: float, expansion_um: float, count: int) -> Rays:
    """Right for those of `nuclei` whose neighbours are among them too."""
    rings, normals = rings_of(nuclei.table["geometry"].combine_chunks()), directions(_SIDES)
    owners = np.repeat(rings.owners, rings.lengths)
    along = normals[: _SIDES // 2] @ ((rings.points - nuclei.centres[owners]) * mpp).T
    starts = np.searchsorted(owners, np.arange(len(nuclei)))
    # How far each nucleus extends along each normal. Rounded, so that every batch breaks ties alike.
    extents = np.vstack([np.maximum.reduceat(along, starts, axis=1), -np.minimum.reduceat(along, starts, axis=1)])
    extents = extents.T.round(3).astype(np.float32)

    one, other = _pairs(nuclei, neighbourhood_um(expansion_um) / mpp)
    apart = ((nuclei.centres[other] - nuclei.centres[one]) * mpp @ normals.T).round(3).astype(np.float32)
    gaps = apart - extents[one] - np.roll(extents, _SIDES // 2, axis=1)[other]
    side = gaps.argmax(axis=1)
    cells, sides = np.append(one, other), np.append(side, (side + _SIDES // 2) % _SIDES)
    lines = np.full(extents.shape, np.inf, np.float32)
    np.minimum.at(lines, (cells, sides), extents[cells, sides] + np.tile(gaps[np.arange(len(side)), side] / 2, 2))

    cosines = (normals @ directions(count).T).astype(np.float32)
    reaches = np.full((3, count, len(nuclei)), np.inf, np.float32)
    distances = np.stack([extents.T, extents.T + np.float32(expansion_um), lines.T]).clip(0.01)
    for ray, facing in enumerate(cosines.T > 0.01):
        reaches[:, ray] = (distances[:, facing] / cosines[facing, ray, None]).min(axis=1)
    return Rays(*reaches.transpose(0, 2, 1))


def rough_cells(nuclei: Objects, mpp: float, expansion_um: float) -> Polygons:
    """Quick outlines to draw. Where two nuclei touch, one may stick out of its cell."""
    rays = cast_rays(nuclei, mpp, expansion_um, _CORNERS)
    radii = np.minimum(rays.grown, rays.border) / mpp
    return shapely.polygons(nuclei.centres[:, None] + radii[..., None] * directions(_CORNERS))


def cell_outlines(nuclei: Objects, count: int, mpp: float, expansion_um: float, slide: shapely.Polygon) -> Polygons:
    """The valid outlines of the first `count` cells. Each holds its whole nucleus, and nothing of any other."""
    grid, inner = 10.0**-DECIMALS, nuclei.polygons()
    cells = shapely.transform(rough_cells(nuclei, mpp, expansion_um)[:count], lambda points: points.round(DECIMALS))
    is_cut = ~shapely.is_valid(cells)
    cells[is_cut] = shapely.make_valid(cells[is_cut], method="structure", keep_collapsed=False)
    is_off = ~shapely.covers(slide, cells)
    cells[is_off] = shapely.intersection(cells[is_off], slide, grid_size=grid)
    for at, other in shapely.STRtree(inner).query(cells, "overlaps").T:
        if other != at:
            cells[at] = shapely.difference(cells[at], inner[other], grid_size=grid)
    is_cut = ~shapely.covers(cells, inner[:count])
    cells[is_cut] = shapely.union(cells[is_cut], inner[:count][is_cut], grid_size=grid)
    for at in np.flatnonzero(shapely.get_type_id(cells) != shapely.GeometryType.POLYGON):
        parts = shapely.get_parts(cells[at])
        cells[at] = shapely.union_all(parts[shapely.area(shapely.intersection(parts, inner[at])) > 0])
    return cells


def _pairs(nuclei: Objects, reach: float) -> tuple[Labels, Labels]:
    """Those whose boxes are within reach of each other, once each, and in an order that no batch changes."""
    order = np.lexsort(nuclei.centres.T)
    boxes = shapely.box(*(nuclei.bounds[order] + np.array([-1, -1, 1, 1]) * reach / 2).T)
    one, other = shapely.STRtree(boxes).query(boxes)
    return order[one[one < other]], order[other[one < other]]
