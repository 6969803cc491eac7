"""A user's corrections to one kind of object on a slide. They belong to no model, so no run can overwrite them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely
from pydantic import TypeAdapter

from napari_pluto.arrays import Floats
from napari_pluto.colours import Colour
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box, whole_box
from napari_pluto.storage.corrections.database import (
    EVERYWHERE,
    FILE_NAME,
    OWN,
    Role,
    SlideRecord,
    Transaction,
    transaction,
)
from napari_pluto.storage.corrections.notes import Classes, Notes, ObjectClass, checked_name
from napari_pluto.storage.corrections.pending_edit import BATCH, FIRST_OWN_ID, PendingEdit, mended
from napari_pluto.storage.objects.objects import EDGES, NO_OBJECTS, SCHEMA, Objects
from napari_pluto.storage.objects.outlines import Polygons

MAX_ADDED_OBJECTS = 2_000_000
REGION_EDIT = "Change named regions"
_SWEPT_PER_EDIT = 200
_REGION_DETAILS = TypeAdapter(tuple[str, str, Colour | None])


class Change(NamedTuple):
    name: str
    """Such as "Delete", for an Undo button."""
    kind: str
    boxes: Floats
    """(N, 4): where objects came, went or changed. Empty if only classes, labels or other areas did."""


@dataclass(frozen=True)
class NamedRegion:
    geometry: shapely.Geometry
    name: str = ""
    class_name: str = ""
    colour: Colour | None = None
    id: int = 0
    """Given when it is stored."""

    @property
    def label(self) -> str:
        """The class of its tiles."""
        return self.class_name or self.name

    @property
    def title(self) -> str:
        """What the user knows it by."""
        return self.name or self.class_name


@dataclass(frozen=True)
class Addition:
    """A part of an import."""

    polygons: Polygons | Sequence[shapely.Geometry] = ()
    class_names: Sequence[str] | None = None
    colours: Mapping[str, Colour] | None = None
    regions: Sequence[NamedRegion] = ()
    reviewed: shapely.Geometry | None = None
    """Here the user's objects are all there is."""
    unsure: shapely.Geometry | None = None


@dataclass(frozen=True, eq=False)
class CorrectionsSnapshot:
    """The corrections as they stood at one revision, apart from the objects."""

    revision: int
    classes: Classes
    label: str
    group: str
    reviewed: Polygons
    unsure: Polygons
    regions: list[NamedRegion]
    history: tuple[str | None, str | None]


@dataclass(frozen=True)
class Corrections:
    """Each edit is on disk when its call returns, and is one step to undo. Any thread or process may call.

    Named regions, the label and the history are the slide's, and shared by all kinds.
    """

    path: Path
    slide: SlideRecord
    kind: str = "nuclei"

    def revision(self) -> int:
        """Grows with each edit, undo and redo, in any window. It is 0 before the first."""
        if not self.path.exists():
            return 0
        with transaction(self.path) as file:
            return file.revision

    def notes(self) -> Notes:
        with suppress(OSError):  # The transaction names the fault.
            if not self.path.exists():
                return Notes()  # Listing a project asks this of every slide, and a blank database is slow to make.
        with transaction(self.path) as file:
            return file.notes()

    def classes(self) -> list[ObjectClass]:
        return Classes(self.notes(), self.kind).all

    def colours(self) -> dict[str, Colour]:
        return {each.name: each.colour for each in self.classes()}

    def objects(self, box: Box = EVERYWHERE) -> Objects:
        """The user's objects whose bounds meet `box`, including those that are frozen in reviewed regions."""
        with transaction(self.path) as file:
            shapes, names = file.shapes(self.kind, OWN, box), Classes(file.notes(), self.kind).names_by_number()
        x, y, areas, *bounds = shapes.numbers.T
        areas_um2 = (areas * self.slide.mpp**2).round(3) if self.slide.mpp else pa.nulls(len(x))
        classes = [names[int(number)] for number in shapes.details]
        columns = [shapes.ids + FIRST_OWN_ID, classes, x, y, areas_um2, pa.StructArray.from_arrays(bounds, EDGES)]
        return Objects(pa.table([*columns, shapes.wkb], schema=SCHEMA))

    def reviewed(self) -> Polygons:
        """Regions that overlap or adjoin are one."""
        return self._areas(Role.REVIEWED)

    def unsure(self) -> Polygons:
        return self._areas(Role.UNSURE)

    def regions(self) -> list[NamedRegion]:
        with transaction(self.path) as file:
            return _regions(file)

    def snapshot(self) -> CorrectionsSnapshot:
        with transaction(self.path) as file:
            notes, (back, forth) = file.notes(), (step.name if step else None for step in map(file.step, (True, False)))
            reviewed, unsure = (file.shapes(self.kind, [role]).polygons() for role in (Role.REVIEWED, Role.UNSURE))
            classes, regions = Classes(notes, self.kind), _regions(file)
        return CorrectionsSnapshot(
            file.revision, classes, notes.label, notes.group, reviewed, unsure, regions, (back, forth)
        )

    def history(self) -> tuple[str | None, str | None]:
        """The names of the edits that `undo` and `redo` would take."""
        return self.snapshot().history

    def undo(self) -> Change | None:
        return self._step(is_back=True)

    def redo(self) -> Change | None:
        return self._step(is_back=False)

    def delete(self, objects: Objects) -> Change:
        return self._edit("Delete", lambda edit: edit.take_away(objects))

    def reclassify(self, objects: Objects, class_name: str) -> Change:
        def work(edit: PendingEdit) -> None:
            edit.take_away(objects, hide=False)
            edit.put_objects(objects.polygons(), [class_name] * len(objects))

        return self._edit("Reclassify", work)

    def replace(self, old: Objects, polygons: Polygons, class_names: Sequence[str], name: str = "Redraw") -> Change:
        def work(edit: PendingEdit) -> None:
            edit.take_away(old)
            edit.put_over(mended(polygons), class_names)

        return self._edit(name, work)

    def add(
        self,
        polygons: Polygons | Sequence[shapely.Geometry],
        class_names: Sequence[str] | None = None,
        *,
        reviewed: shapely.Geometry | None = None,
    ) -> Change:
        """Add objects, which take the place of a model's beneath them. Nothing is added twice.

        In `reviewed`, the user's objects are all there is.
        """
        batches = (slice(start, start + BATCH) for start in range(0, len(polygons), BATCH))
        parts = [Addition(polygons[each], None if class_names is None else class_names[each]) for each in batches]
        return self.add_all([*parts, Addition(reviewed=reviewed)])

    def add_all(self, additions: Iterable[Addition], name: str = "Add") -> Change:
        """As `add`, in one edit, from parts that are read as they are needed. If reading raises, nothing is added."""

        def work(edit: PendingEdit) -> None:
            count = 0
            for part in additions:
                if (count := count + len(part.polygons) + len(part.regions)) > MAX_ADDED_OBJECTS:
                    raise PlutoError(f"Those are too many objects. Add at most {MAX_ADDED_OBJECTS:,} at once.")
                self._add(edit, part)

        return self._edit(name, work)

    def mark_reviewed(self, area: shapely.Geometry, shown: Objects = NO_OBJECTS) -> Change:
        """`shown` are the objects that the user saw touching the area. They stay as they are, whatever model is run."""

        def work(edit: PendingEdit) -> None:
            edit.freeze(shown)
            edit.mark(Role.REVIEWED, self._on_slide(area), True)

        return self._edit("Mark as reviewed", work)

    def unmark_reviewed(self, area: shapely.Geometry) -> Change:
        """Corrections in it stay. Objects that were only frozen give way to the model's again."""

        def work(edit: PendingEdit) -> None:
            edit.mark(Role.REVIEWED, inside := self._on_slide(area), False)
            left = shapely.MultiPolygon([*edit.file.shapes(self.kind, [Role.REVIEWED]).polygons()])
            shapely.prepare(left)
            edit.thaw(inside, lambda frozen: ~shapely.intersects(left, frozen))

        return self._edit("Unmark as reviewed", work)

    def mark_unsure(self, area: shapely.Geometry) -> Change:
        return self._edit("Mark as unsure", lambda edit: edit.mark(Role.UNSURE, self._on_slide(area), True))

    def unmark_unsure(self, area: shapely.Geometry) -> Change:
        return self._edit("Unmark as unsure", lambda edit: edit.mark(Role.UNSURE, self._on_slide(area), False))

    def change_regions(self, add: Sequence[NamedRegion] = (), remove: Sequence[int] = ()) -> Change:
        """`remove` are ids. To rename or reshape a region, remove it and add the new one."""

        def work(edit: PendingEdit) -> None:
            edit.drop(np.intersect1d(edit.file.shapes("", [Role.NAMED]).ids, np.array(remove, np.int64)))
            _put_regions(edit, add)

        return self._edit(REGION_EDIT, work)

    def add_class(self, name: str, colour: Colour | None = None) -> Change:
        return self._edit("Add class", lambda edit: edit.classes.ensure(edit.classes.require_new(name), colour))

    def set_colour(self, name: str, colour: Colour) -> Change:
        return self._edit("Colour class", lambda edit: edit.classes.update(edit.classes.ensure(name), colour=colour))

    def rename_class(self, name: str, new_name: str) -> Change:
        def work(edit: PendingEdit) -> None:
            if (old := edit.classes.ensure(name)).name != new_name.strip():
                former_names = (*old.former_names, old.name)
                edit.classes.update(old, name=edit.classes.require_new(new_name), former_names=former_names)

        return self._edit("Rename class", work)

    def remove_class(self, name: str, into: str | None = None) -> Change:
        """Its objects go to the class `into`, or else to the first."""
        return self._edit("Remove class", lambda edit: edit.classes.merge(name, into))

    def set_label(self, label: str, group: str = "") -> Change:
        """The slide's label, and its patient or other group."""

        def work(edit: PendingEdit) -> None:
            edit.notes.label, edit.notes.group = checked_name(label), checked_name(group)

        return self._edit("Label slide", work)

    def _add(self, edit: PendingEdit, part: Addition) -> None:
        for class_name, colour in (part.colours or {}).items():
            edit.classes.update(edit.classes.ensure(class_name), colour=colour)
        names = [""] * len(part.polygons) if part.class_names is None else part.class_names
        if len(names) != len(part.polygons):
            raise PlutoError("The numbers of shapes and of class names differ. Give one name for each shape.")
        edit.put_over(mended(part.polygons), names)
        if part.regions:
            _put_regions(edit, part.regions)
        if part.reviewed is not None:
            edit.mark(Role.REVIEWED, inside := self._on_slide(part.reviewed), True)
            edit.thaw(inside, lambda frozen: shapely.contains(inside, shapely.centroid(frozen)))
        if part.unsure is not None:
            edit.mark(Role.UNSURE, self._on_slide(part.unsure), True)

    def _areas(self, role: Role) -> Polygons:
        with transaction(self.path) as file:
            return file.shapes(self.kind, [role]).polygons()

    def _on_slide(self, area: shapely.Geometry) -> shapely.Geometry:
        (inside,) = mended([mended([area])[0].intersection(shapely.box(*whole_box(self.slide)))])
        if not inside.area:
            raise PlutoError("That area encloses nothing on the slide. Draw it on the slide.")
        return inside

    def _edit(self, name: str, work: Callable[[PendingEdit], object]) -> Change:
        with transaction(self.path, writes=True) as file:
            edit = PendingEdit(file.begin_edit(), self.kind)
            before = edit.notes.model_copy(deep=True)
            work(edit)
            if not edit.has_shapes and edit.notes == before:
                file.sql.execute("ROLLBACK")  # What could be redone still can.
                return Change(name, self.kind, np.empty((0, 4)))
            boxes = edit.boxes()
            file.sweep(_SWEPT_PER_EDIT)
            edit.file.record(name, self.kind, boxes, None if edit.notes == before else edit.notes)
            file.move_head(edit.file.head, self.slide, self.kind, boxes)
        return Change(name, self.kind, boxes)

    def _step(self, is_back: bool) -> Change | None:
        if not self.path.exists():
            return None
        with transaction(self.path, writes=True) as file:
            if step := file.step(is_back):
                file.move_head(step.head, self.slide, step.kind, step.boxes)
        return Change(step.name, step.kind, step.boxes) if step else None


def _regions(file: Transaction) -> list[NamedRegion]:
    shapes = file.shapes("", [Role.NAMED])
    rows = zip(shapes.polygons(), shapes.details, shapes.ids.tolist(), strict=True)
    return [NamedRegion(area, *_REGION_DETAILS.validate_json(str(text)), number) for area, text, number in rows]


def _put_regions(edit: PendingEdit, regions: Sequence[NamedRegion]) -> None:
    held = edit.file.shapes("", [Role.NAMED])
    known, new = set(zip(held.wkb, held.details, strict=True)), []
    for area, each in zip(mended([region.geometry for region in regions]), regions, strict=True):
        text = _REGION_DETAILS.dump_json((checked_name(each.name), checked_name(each.class_name), each.colour)).decode()
        if area.area and (area.wkb, text) not in known:
            known.add((area.wkb, text))
            new.append((area, text))
    edit.put(Role.NAMED, np.array([area for area, _ in new], object), [text for _, text in new])


def corrections_in(slide_folder: Path, slide: SlideRecord, kind: str = "nuclei") -> Corrections:
    """No file is made before the first edit."""
    return Corrections(slide_folder / FILE_NAME, slide, kind)
