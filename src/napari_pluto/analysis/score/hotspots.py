"""Where the largest share of nuclei is positive."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from napari_pluto.analysis.score.areas import Area
from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.geometry import Box, whole_box
from napari_pluto.storage.nuclei.table import NucleusTable
from napari_pluto.storage.objects.outlines import rasterise

_STEPS_A_RADIUS = 5
_MOST_STEPS_A_SIDE = 2048
_NEARBY = np.mgrid[-1:1.1:0.5, -1:1.1:0.5].reshape(2, -1).T
"""The centres that are tried around a step of the grid."""
_LARGEST_GAP = 0.05
"""A circle may lie over a hole, such as a lumen, of up to this share of its own size."""


@dataclass(frozen=True)
class Hotspot:
    """A circle, in level-0 pixels."""

    x: float
    y: float
    radius: float
    count: int
    positive: int

    @property
    def positive_percent(self) -> float:
        return 100 * self.positive / self.count

    @property
    def geometry(self) -> shapely.Polygon:
        return shapely.Point(self.x, self.y).buffer(self.radius, 64)


def find_hotspots(
    table: NucleusTable,
    areas: Sequence[Area] | None,
    rows: Labels,
    is_positive: Mask,
    diameter_um: float,
    min_cells: int,
    most: int = 3,
) -> list[Hotspot]:
    """The circles within the areas with the largest share of positive nuclei among `rows`, best first and apart.

    A grid proposes places, and the nuclei there are counted exactly. Those that are not measured do not count.
    With no areas, a circle needs only its centre on the slide.
    """
    rows = rows[table.is_measured[rows]]
    if len(rows) < min_cells or not is_positive[rows].any():
        return []
    rows = rows[np.argsort(table.x[rows])]
    x, y, positive, radius = table.x[rows], table.y[rows], is_positive[rows], diameter_um / 2 / table.mpp
    room = shapely.box(*whole_box(table)) if areas is None else _room_for_centres(areas, radius)
    if room.is_empty:
        return []
    step = max(radius / _STEPS_A_RADIUS, max(np.ptp(x), np.ptp(y)) / _MOST_STEPS_A_SIDE)
    places = ((np.array([y - y.min(), x - x.min()])) // step).astype(int)
    counts, positives = (
        _sums_in_circles(each, places.max(axis=1) + 1, radius / step) for each in (places, places[:, positive])
    )
    box = Box(x.min(), y.min(), x.min() + counts.shape[1] * step, y.min() + counts.shape[0] * step)
    has_room = rasterise(np.array([room.buffer(step)]), np.ones(1, bool), box, counts.shape)
    merit = np.where(has_room & (counts >= min_cells) & (positives > 0), _merit(positives, counts), -1)
    across, down = (axis.min() + (np.arange(n) + 0.5) * step for axis, n in zip((x, y), merit.shape[::-1], strict=True))
    found: list[Hotspot] = []
    for place in np.argsort(-merit, axis=None)[: np.count_nonzero(merit >= 0)]:
        if merit.flat[place] < 0:
            continue
        row, column = divmod(int(place), len(across))
        centres = _moved_into(room, np.array([across[column], down[row]]) + _NEARBY * step)
        for other in found:
            centres = centres[np.hypot(*(centres - [other.x, other.y]).T) >= 2 * radius]
        merit[max(0, row - 1) : row + 2, max(0, column - 1) : column + 2] = -1
        if best := _best_circle(x, y, positive, centres, radius, min_cells):
            if len(found := [*found, best]) == most:
                break
            merit[np.hypot(across - best.x, down[:, None] - best.y) < 2 * radius] = -1
    return sorted(found, key=lambda each: (-each.positive_percent, -each.count))


def _room_for_centres(areas: Sequence[Area], radius: float) -> shapely.Geometry:
    def without_gaps(piece: shapely.Polygon) -> shapely.Polygon:
        holes = [ring for ring in piece.interiors if shapely.Polygon(ring).area > _LARGEST_GAP * np.pi * radius**2]
        return shapely.Polygon(piece.exterior, holes)

    pieces = shapely.get_parts(shapely.union_all([shapely.Polygon(), *(area.measured for area in areas)]))
    whole = shapely.union_all([shapely.Polygon(), *(without_gaps(each) for each in pieces if each.area > radius**2)])
    # The extra allows for the simpler outline, and for arcs that are drawn as chords.
    shapely.prepare(room := whole.simplify(radius / 200).buffer(-1.015 * radius))
    return room


def _moved_into(room: shapely.Geometry, points: Floats) -> Floats:
    return shapely.get_coordinates(shapely.shortest_line(room, shapely.points(points)))[::2]


def _merit(positives: Labels, counts: Labels) -> Floats:
    """Of equal shares, the one among more nuclei is the better."""
    return positives / np.maximum(counts, 1) + counts * 1e-12


def _sums_in_circles(places: Labels, shape: Labels, radius: float) -> Labels:
    """For each square of a grid, how many of the (2, N) places are within `radius` squares of it."""
    reach, (height, width) = int(radius), shape
    grid = np.bincount(places[0] * width + places[1], minlength=height * width).reshape(height, width)
    running = np.pad(grid, ((reach, reach), (reach + 1, reach))).cumsum(axis=1, dtype=np.int32)
    sums = np.zeros((height, width), np.int32)
    for offset in range(-reach, reach + 1):
        half, band = int((radius**2 - offset**2) ** 0.5), running[reach + offset :][:height]
        sums += band[:, reach + 1 + half :][:, :width] - band[:, reach - half :][:, :width]
    return sums


def _best_circle(
    x: Floats, y: Floats, positive: Mask, centres: Floats, radius: float, min_cells: int
) -> Hotspot | None:
    """`x` ascends."""
    if not len(centres):
        return None
    (left, top), (right, bottom) = centres.min(axis=0) - radius, centres.max(axis=0) + radius
    start, stop = np.searchsorted(x, left), np.searchsorted(x, right, "right")
    near = start + np.flatnonzero((y[start:stop] >= top) & (y[start:stop] <= bottom))
    inside = np.array([np.hypot(x[near] - at[0], y[near] - at[1]) <= radius for at in centres])
    counts, positives = inside.sum(axis=1), (inside & positive[near]).sum(axis=1)
    best = np.argmax(np.where(counts >= min_cells, _merit(positives, counts), -1))
    if counts[best] < min_cells or not positives[best]:
        return None
    return Hotspot(float(centres[best, 0]), float(centres[best, 1]), radius, int(counts[best]), int(positives[best]))
