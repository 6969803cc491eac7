"""Borders as short straight pieces, and the distance from any point to the nearest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from scipy.spatial import KDTree

from napari_pluto.analysis.score.spatial.mapping import strips
from napari_pluto.arrays import Floats
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.maps.tissue_map import TissueMap

_POINTS_A_STEP = 100_000


@dataclass(frozen=True, eq=False)
class Border:
    """The piece with the nearest middle is taken for the nearest, which errs by at most half a piece's length."""

    middles: Floats
    """(N, 2), in level-0 pixels."""
    halves: Floats
    """(N, 2), from each piece's middle to an end. They are 0 for points."""

    def distances(self, x: Floats, y: Floats, skips_nearest: bool = False, progress: Progress = SILENT) -> Floats:
        """In level-0 pixels, and infinite if there is no border."""
        found = np.full(len(x), np.inf)
        for start in range(0, len(x) if len(self.middles) > skips_nearest else 0, _POINTS_A_STEP):
            progress.check()
            step = slice(start, start + _POINTS_A_STEP)
            points = np.column_stack([x[step], y[step]])
            nearest = self._tree.query(points, [1 + skips_nearest])[1][:, 0]
            offsets, halves = points - self.middles[nearest], self.halves[nearest]
            along = ((offsets * halves).sum(axis=1) / (halves**2).sum(axis=1).clip(1e-12)).clip(-1, 1)
            found[step] = np.hypot(*(offsets - along[:, None] * halves).T)
        return found

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.middles, leafsize=32, balanced_tree=False)


def border_of_label(tissue_map: TissueMap, label: int, progress: Progress) -> Border:
    """The sides between a square with the label and one without. They are the outlines of the map's polygons."""
    (x, y), middles, halves = tissue_map.edges, list[Floats](), list[Floats]()
    above = np.zeros((1, tissue_map.shape[1]), bool)

    def add(rows: np.ndarray, columns: np.ndarray, down: int, across: int) -> None:
        starts, ends = np.column_stack([x[columns], y[rows]]), np.column_stack([x[columns + across], y[rows + down]])
        middles.append((starts + ends) / 2)
        halves.append(((ends - starts) / 2).astype(np.float32))

    for top, labels in strips(tissue_map, progress):
        is_inside = labels == label
        rows, columns = np.nonzero(np.diff(is_inside, axis=0, prepend=above))
        add(top + rows, columns, 0, 1)
        rows, columns = np.nonzero(np.diff(is_inside, axis=1, prepend=False, append=False))
        add(top + rows, columns, 1, 0)
        above = is_inside[-1:]
    rows, columns = np.nonzero(above)
    add(rows + tissue_map.shape[0], columns, 0, 1)
    return Border(np.concatenate(middles), np.concatenate(halves))


def border_of_shape(shape: shapely.Geometry, longest: float) -> Border:
    rings = shapely.get_rings(shapely.get_parts(shape.segmentize(longest)))
    points, owners = shapely.get_coordinates(rings, return_index=True)
    starts = np.flatnonzero(np.diff(owners) == 0)
    return Border((points[starts] + points[starts + 1]) / 2, (points[starts + 1] - points[starts]) / 2)


def border_of_points(x: Floats, y: Floats) -> Border:
    return Border(np.column_stack([x, y]), np.zeros((len(x), 2), np.float32))
