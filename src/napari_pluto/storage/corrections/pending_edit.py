"""One edit while it is being made."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.storage.corrections.database import Role, Shapes, Transaction
from napari_pluto.storage.corrections.notes import Classes
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.objects.outlines import DECIMALS, Polygons

FIRST_OWN_ID = 10**12
"""The ids of the user's objects start here, above any model's."""
BATCH = 10_000
"""The shapes that are held in memory on their way to the file."""
_MOST_BOXES = 64
_AREAS = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


def mended(shapes: Sequence[shapely.Geometry] | Polygons) -> Polygons:
    """Make shapes valid at the precision of exports. A shape that encloses nothing comes back empty."""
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


class PendingEdit:
    def __init__(self, file: Transaction, kind: str) -> None:
        self.file, self.kind, self.notes = file, kind, file.notes()
        self.classes = Classes(self.notes, kind)
        self.has_shapes, self._unflushed = False, 0
        self._had_objects = bool(len(file.squares(kind, 0, most=1)))
        self._boxes: list[Floats] = [np.empty((0, 4))]

    def boxes(self) -> Floats:
        """(N, 4): the boxes in which objects have changed. If there are many, nearby ones are merged."""
        if len(boxes := np.concatenate(self._boxes)) <= _MOST_BOXES:
            return np.unique(boxes, axis=0)
        keys = np.unique(boxes[:, :2] // 1024 @ [1, 2**24], return_inverse=True)[1]
        held = np.tile([np.inf, np.inf, -np.inf, -np.inf], (keys.max() + 1, 1))
        np.minimum.at(held[:, :2], keys, boxes[:, :2])
        np.maximum.at(held[:, 2:], keys, boxes[:, 2:])
        return held

    def put(self, role: Role, polygons: Polygons, details: Sequence[int | str] | None = None) -> None:
        for start in range(0, len(polygons), BATCH):
            batch = slice(start, start + BATCH)
            self.file.insert("" if role == Role.NAMED else self.kind, role, polygons[batch], details and details[batch])
            self._unflushed += len(polygons[batch])
            if self._unflushed >= BATCH:
                self.file.sweep(self._unflushed)
                self.file.flush()
                self._unflushed = 0
        self.has_shapes |= bool(len(polygons))
        if role <= Role.HIDDEN:
            self._boxes.append(shapely.bounds(polygons))

    def drop(self, ids: Labels, bounds: Floats | None = None) -> None:
        self.file.remove(ids)
        self.has_shapes |= bool(len(ids))
        if bounds is not None:
            self._boxes.append(bounds)

    def put_objects(self, polygons: Polygons, class_names: Sequence[str], role: Role = Role.OBJECT) -> None:
        numbers, is_real = self.classes.numbers(class_names), ~shapely.is_empty(polygons)
        details = [numbers[name] for name, keep in zip(class_names, is_real, strict=True) if keep]
        self.put(role, polygons[is_real], details)

    def put_over(self, polygons: Polygons, class_names: Sequence[str]) -> None:
        """Add objects. Each replaces any earlier object that is much the same, so that none is there twice."""
        is_new = np.ones(len(polygons), bool)
        if self._had_objects:
            rows, near = self.file.objects_near(self.kind, polygons)
            is_identical, is_frozen = _are_identical(polygons[rows], near), near.roles == Role.FROZEN
            numbers, names = self.classes.numbers(class_names), self.classes.names_by_number()
            pairs = zip(rows, near.details, strict=True)
            is_alike = np.array([names[numbers[class_names[row]]] == names[int(held)] for row, held in pairs], bool)
            is_unchanged = is_identical & is_alike & ~is_frozen
            is_new[rows[is_unchanged]] = False
            is_open, is_outdated = ~np.isin(rows, rows[is_identical]), is_identical.copy()
            new, old = polygons[rows[is_open]], shapely.from_wkb(near.wkb[is_open])
            shared, areas = shapely.area(shapely.intersection(new, old)), shapely.area(np.array([new, old]))
            # A model's object also gives way to its parts, and to what it is a part of.
            is_outdated[is_open] = 2 * shared > np.where(is_frozen[is_open], areas.min(0), areas.sum(0) - shared)
            is_outdated &= ~np.isin(near.ids, near.ids[is_unchanged])
            self.drop(near.ids[is_outdated], near.numbers[is_outdated, 3:])
        self.put_objects(polygons[is_new], [*compress(class_names, is_new)])

    def freeze(self, objects: Objects) -> None:
        """Keep a model's objects as they are."""
        objects = objects.rows(objects.table["id"].to_numpy() < FIRST_OWN_ID)
        rows, near = self.file.objects_near(self.kind, polygons := objects.polygons())
        objects = objects.rows(~np.isin(np.arange(len(objects)), rows[_are_identical(polygons[rows], near)]))
        self.put_objects(objects.polygons(), objects.table["class"].to_pylist(), Role.FROZEN)

    def thaw(self, area: shapely.Geometry, is_free: Callable[[Polygons], Mask]) -> None:
        """Drop those of the frozen objects near an area that `is_free` picks."""
        frozen = self.file.shapes(self.kind, [Role.FROZEN], Box(*area.bounds))
        picked = is_free(frozen.polygons())
        self.drop(frozen.ids[picked], frozen.numbers[picked, 3:])

    def take_away(self, objects: Objects, hide: bool = True) -> None:
        """Objects are matched by outline, since a review or another window may have given them new ids."""
        rows, near = self.file.objects_near(self.kind, polygons := objects.polygons())
        self.drop(near.ids[_are_identical(polygons[rows], near)], objects.bounds)
        if hide:
            self.put(Role.HIDDEN, polygons)

    def mark(self, role: Role, area: shapely.Geometry, is_on: bool) -> None:
        """Add an area to those of a role, or take it away."""
        near = self.file.shapes(self.kind, [role], Box(*area.bounds))
        before = shapely.union_all(near.polygons())
        if before.covers(area) if is_on else not before.intersection(area).area:
            return
        parts = shapely.get_parts(mended([before.union(area) if is_on else before.difference(area)]))
        self.drop(near.ids)
        self.put(role, parts[shapely.area(parts) > 0])
        if role == Role.REVIEWED:
            self._boxes.append(np.array([area.bounds]))


def _are_identical(polygons: Polygons, shapes: Shapes) -> Mask:
    return np.array([new == old for new, old in zip(shapely.to_wkb(polygons), shapes.wkb, strict=True)], bool)
