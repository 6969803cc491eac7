"""One edit while it is being made."""

from collections.abc import Sequence

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.results.correction_file import Role, Transaction
from napari_pluto.results.correction_notes import Classes
from napari_pluto.results.objects import Objects
from napari_pluto.results.outlines import DECIMALS, Polygons

FIRST_OWN_ID = 10**12
"""The ids of the user's objects start here, above any model's."""
_MOST_BOXES = 64
_AREAS = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


def mended(shapes: Sequence[shapely.Geometry] | Polygons) -> Polygons:
    """Valid at the precision of exports. Whatever encloses nothing comes back empty."""
    polygons = np.array(shapes, object)
    for row in np.flatnonzero(~np.isin(shapely.get_type_id(polygons), _AREAS)):
        parts = shapely.get_parts(shapely.get_parts(polygons[row]))
        polygons[row] = shapely.MultiPolygon([part for part in parts if isinstance(part, shapely.Polygon)])
    if not (np.abs(shapely.get_coordinates(polygons)) < 1e9).all():
        raise PlutoError("A shape has coordinates that are no place on a slide. Give them in level-0 pixels.")
    polygons = shapely.transform(polygons, lambda points: points.round(DECIMALS))
    is_broken = ~shapely.is_valid(polygons)
    valid = shapely.make_valid(polygons[is_broken], method="structure", keep_collapsed=False)
    polygons[is_broken] = shapely.set_precision(valid, 10.0**-DECIMALS)
    return polygons


class Draft:
    def __init__(self, file: Transaction, kind: str) -> None:
        self.file, self.kind, self.notes = file, kind, file.notes()
        self.classes = Classes(self.notes, kind)
        self.has_shapes = False
        self._had_shapes = bool(len(file.squares(kind, 0, most=1)))
        self._boxes: list[Floats] = [np.empty((0, 4))]

    def boxes(self) -> Floats:
        """(N, 4): where objects have changed. Many are given as fewer that hold them."""
        boxes = np.unique(np.concatenate(self._boxes), axis=0)
        if len(boxes) <= _MOST_BOXES:
            return boxes
        keys = np.unique(boxes[:, :2] // 1024 @ [1, 2**24], return_inverse=True)[1]
        held = np.tile([np.inf, np.inf, -np.inf, -np.inf], (keys.max() + 1, 1))
        np.minimum.at(held[:, :2], keys, boxes[:, :2])
        np.maximum.at(held[:, 2:], keys, boxes[:, 2:])
        return held

    def put(self, role: Role, polygons: Polygons, details: Sequence[int | str] | None = None) -> None:
        self.file.insert("" if role == Role.NAMED else self.kind, role, polygons, details)
        self.has_shapes |= bool(len(polygons))
        if role <= Role.HIDDEN:
            self._boxes.append(shapely.bounds(polygons))

    def drop(self, ids: Labels, bounds: Floats | None = None) -> int:
        self.has_shapes |= bool(count := self.file.remove(ids))
        if bounds is not None:
            self._boxes.append(bounds)
        return count

    def put_objects(self, polygons: Polygons, class_names: Sequence[str], role: Role = Role.OBJECT) -> None:
        numbers, is_real = self.classes.numbers(class_names), ~shapely.is_empty(polygons)
        details = [numbers[name] for name, keep in zip(class_names, is_real, strict=True) if keep]
        self.put(role, polygons[is_real], details)

    def put_new_objects(self, polygons: Polygons, class_names: Sequence[str], role: Role = Role.OBJECT) -> None:
        """An outline that the user has already is not added twice. It takes the new class."""
        numbers, is_new = self.classes.numbers(class_names), np.ones(len(polygons), bool)
        if self._had_shapes:
            names, outdated = self.classes.names_by_number(), []
            for row, (number, held) in self.file.twins(self.kind, polygons).items():
                is_new[row] = names[held] != names[numbers[class_names[row]]]
                outdated += [number] * bool(is_new[row])
            self.drop(np.array(outdated, np.int64))
        self.put_objects(polygons[is_new], [class_names[row] for row in np.flatnonzero(is_new)], role)

    def take_away(self, objects: Objects, hide: bool = True) -> None:
        ids = objects.table["id"].to_numpy()
        own = np.unique(ids[ids >= FIRST_OWN_ID] - FIRST_OWN_ID)
        if self.drop(own, objects.bounds) < len(own):
            raise PlutoError("Some of those objects have been changed meanwhile. Look at them again, and repeat that.")
        if hide:
            self.put(Role.HIDDEN, objects.polygons())

    def mark(self, role: Role, area: shapely.Geometry, is_on: bool) -> shapely.Geometry:
        """Add an area to those of a role, or take it away. Gives all that are now near it."""
        near = self.file.shapes(self.kind, [role], Box(*area.bounds))
        before = shapely.union_all(near.polygons())
        if before.covers(area) if is_on else not before.intersection(area).area:
            return before
        after = before.union(area) if is_on else before.difference(area)
        parts = shapely.get_parts(mended([after]))
        self.drop(near.ids)
        self.put(role, parts[shapely.area(parts) > 0])
        if role == Role.REVIEWED:
            self._boxes.append(np.array([area.bounds]))
        return after
