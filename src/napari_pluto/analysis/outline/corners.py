"""Moving, adding and removing the corners of a shape. What comes back may cross itself, and is mended when stored."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError


@dataclass(frozen=True, eq=False)
class Corner:
    """One of a shape's corners, or a new one on a side."""

    shape: shapely.Geometry
    ring: int
    """Its place among the rings of all the shape's pieces."""
    others: Floats
    """(N, 2): the rest of the ring, from the next corner round to the one before."""

    @classmethod
    def near(cls, shape: shapely.Geometry, point: tuple[float, float], reach: float) -> Self | None:
        """The corner within reach of a point, or else a new one if a side is.

        The run of corners within reach counts as one, or a finely traced outline would only grow a spike.
        """
        rings, place = shapely.get_rings(shapely.get_parts(shape)), shapely.Point(point)
        ring = int((distances := shapely.distance(rings, place)).argmin())
        if distances[ring] > reach:
            return None
        corners = shapely.get_coordinates(rings[ring])[:-1]
        away = np.hypot(*(corners - point).T)
        if away.min() > reach:
            sides = shapely.linestrings(np.stack([corners, np.roll(corners, -1, axis=0)], axis=1))
            return cls(shape, ring, np.roll(corners, -1 - shapely.distance(sides, place).argmin(), axis=0))
        corners, away = (np.roll(each, -1 - away.argmin(), axis=0)[:-1] for each in (corners, away))
        far = np.flatnonzero(away > reach)
        return cls(shape, ring, corners[far[0] : far[-1] + 1] if len(far) > 1 else corners)

    def moved_to(self, point: tuple[float, float]) -> shapely.Geometry:
        return self._with_ring(np.vstack([point, self.others]))

    def removed(self) -> shapely.Geometry:
        if len(self.others) < 3:
            raise PlutoError("An outline needs three corners, so that one cannot be removed.")
        return self._with_ring(self.others)

    def _with_ring(self, corners: Floats) -> shapely.Geometry:
        rings, owners = shapely.get_rings(shapely.get_parts(self.shape), return_index=True)
        rings[self.ring] = shapely.LinearRing(corners)
        return shapely.multipolygons(shapely.polygons(rings, indices=owners))
