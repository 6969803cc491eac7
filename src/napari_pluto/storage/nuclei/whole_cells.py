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
SEARCH_UM = 3.0
"""How far past a cell's outline its membrane may lie, as it does on the far side of a nucleus that is off centre."""
_SIDES, _CORNERS = 24, 48
_TINY_UM, _FAR_UM = 0.01, 1000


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

    cosines = (normals @ directions(count).T).astype(np.float32)
    reaches = np.empty((2, count, len(nuclei)), np.float32)
    sides = np.stack([extents.T, extents.T + np.float32(expansion_um)]).clip(_TINY_UM)
    for ray, is_facing in enumerate(cosines.T > 0.1):
        reaches[:, ray] = (sides[:, is_facing] / cosines[is_facing, ray, None]).min(axis=1)
    return Rays(reaches[0].T, reaches[1].T, _borders(nuclei, extents, mpp, expansion_um, count))


def _borders(nuclei: Objects, extents: Floats, mpp: float, expansion_um: float, count: int) -> Floats:
    """The line between two nuclei lies across the direction in which their gap is widest."""
    one, other = _pairs(nuclei, neighbourhood_um(expansion_um) / mpp)
    apart = (nuclei.centres[other] - nuclei.centres[one]) * mpp
    near, far = extents[one], np.roll(extents, _SIDES // 2, axis=1)[other]
    gaps = (apart @ directions(_SIDES).T).round(3).astype(np.float32) - near - far
    widest = (gaps.argmax(axis=1)[:, None] + [-1, 0, 1]) % _SIDES
    (before, here, after), leads = (np.take_along_axis(each, widest, 1).T for each in (gaps, near - far))
    turn = (after - before) / (2 * (2 * here - before - after).clip(1e-6))  # To the top of a parabola.
    angles = (widest[:, 1] + turn) * 2 * np.pi / _SIDES
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    between, lead = (apart * normals).sum(axis=1), leads[1] + turn * (leads[2] - leads[0]) / 2
    distances = np.append(between + lead, between - lead).clip(_TINY_UM) / 2
    cells = np.append(one, other)
    order = np.argsort(cells)
    lines = (np.vstack([normals, -normals]) / distances[:, None]).astype(np.float32)
    nearness = directions(count).astype(np.float32) @ lines[order].T
    crowded, starts = np.unique(cells[order], return_index=True)
    nearest = np.zeros((len(nuclei), count), np.float32)
    nearest[crowded] = np.maximum.reduceat(nearness, starts, axis=1).T
    return 1 / nearest.clip(1 / _FAR_UM)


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
