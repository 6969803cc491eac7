"""The user's brush strokes on a slide. They are shapes in level-0 pixels, so they outlive any head and any mpp."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pydantic import BaseModel

from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError, damaged
from napari_pluto.geometry import Box
from napari_pluto.locks import folder_lock
from napari_pluto.storage.annotations.regions import merge_regions
from napari_pluto.storage.maps.store import FOLDER
from napari_pluto.storage.objects.outlines import rasterise
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
ERASER = ""
"""As a stroke's class, it takes away the strokes beneath."""
REVIEWED = "reviewed"
MAX_NAME = 60
_MAX_BYTES = 200 << 20
_CURE = "Put back a copy, or delete it to lose these strokes."

Purpose = Literal["corrections", "examples", "reviewed"]


class _Stroke(BaseModel):
    class_name: str
    wkb: str
    """Empty for a step that clears all the earlier ones."""


class Teaching(BaseModel, frozen=True):
    """What the viewer learns from, besides a slide's examples."""

    keeps_classes: bool = False
    uses_other_slides: bool = False


class _Record(BaseModel):
    format_version: Literal[1] = 1
    strokes: list[_Stroke] = []
    undone: list[_Stroke] = []
    colours: dict[str, tuple[int, int, int]] = {}
    teaching: Teaching | None = None


@dataclass(frozen=True, eq=False)
class Strokes:
    """As they were at one moment, oldest first. Later ones lie over earlier ones."""

    shapes: tuple[shapely.Geometry, ...] = ()
    class_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.shapes)

    @cached_property
    def digest(self) -> str:
        strokes = [(name, shape.wkb) for name, shape in zip(self.class_names, self.shapes, strict=True)]
        return hashlib.sha256(ascii(strokes).encode()).hexdigest() if strokes else ""

    @property
    def classes(self) -> tuple[str, ...]:
        """In the order in which they were first used."""
        return tuple(name for name in dict.fromkeys(self.class_names) if name != ERASER)

    @cached_property
    def by_class(self) -> dict[str, shapely.Geometry]:
        """What is left of each class under the later strokes. No two overlap, and none is empty."""
        left: dict[str, list[shapely.Geometry]] = {name: [] for name in self.classes}
        for number, (name, shape) in enumerate(zip(self.class_names, self.shapes, strict=True)):
            if name != ERASER:
                over = [each for each in self._tree.query(shape) if each > number and self.class_names[each] != name]
                left[name].append(shape.difference(shapely.union_all([self.shapes[each] for each in over])))
        return {name: shape for name, parts in left.items() if (shape := shapely.union_all(parts)).area > 1e-6}

    def of_classes(self, names: Iterable[str]) -> "Strokes":
        """Without the strokes of any other class."""
        wanted = {ERASER, *names}
        kept = [number for number, name in enumerate(self.class_names) if name in wanted]
        return Strokes(tuple(self.shapes[each] for each in kept), tuple(self.class_names[each] for each in kept))

    def painted(self, box: Box, shape: tuple[int, int], numbers: Mapping[str, int]) -> Labels:
        """A map of a box, with the number of the class that is painted at each pixel's centre, or else -1."""
        near = np.sort(self._tree.query(shapely.box(*box)))
        if not len(near):
            return np.full(shape, -1, np.int16)
        values = np.array([numbers.get(self.class_names[each], -1) + 1 for each in near], np.int16)
        return rasterise(self._tree.geometries[near], values, box, shape) - 1

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)


def brush_shape(points: ArrayLike, radius: float) -> shapely.Geometry:
    """What a round brush covers along a path of (x, y) points."""
    path = np.asarray(points, float).reshape(-1, 2)
    line = shapely.LineString(path).simplify(radius / 20) if len(path) > 1 else shapely.MultiPoint(path)
    return line.buffer(radius, quad_segs=6)


@dataclass(frozen=True)
class StrokeFile:
    """Each change is saved at once and whole. No file is made before the first."""

    slide_folder: Path
    purpose: Purpose

    @property
    def path(self) -> Path:
        return self.slide_folder / FOLDER / f"{self.purpose}.json"

    def read(self) -> Strokes:
        strokes = self._read().strokes
        strokes = strokes[max((number + 1 for number, each in enumerate(strokes) if not each.wkb), default=0) :]
        try:
            shapes = shapely.from_wkb(np.array([each.wkb for each in strokes], object))
        except shapely.errors.GEOSException as error:
            raise damaged(self.path, error, _CURE) from error
        return Strokes(tuple(shapes), tuple(each.class_name for each in strokes))

    def paint(self, shape: shapely.Geometry, class_name: str = REVIEWED) -> None:
        """Give an area a class. Only a reviewed area needs none."""
        if (self.purpose == "reviewed") != (class_name == REVIEWED):
            raise PlutoError("A reviewed area has no class, and any other stroke needs one that is not 'reviewed'.")
        self._add(shape, _checked_name(class_name))

    def erase(self, shape: shapely.Geometry) -> None:
        self._add(shape, ERASER)

    def remove_class(self, name: str) -> None:
        if (shape := self.read().by_class.get(name)) is not None:
            self.erase(shape.buffer(0.01, join_style="bevel"))  # No sliver is left along its edge.

    def clear(self) -> None:
        """This can be undone too."""
        if len(self.read()):
            self._append(_Stroke(class_name=ERASER, wkb=""))

    def undo(self) -> None:
        self._change(lambda record: record.undone.extend([record.strokes.pop()] if record.strokes else []))

    def redo(self) -> None:
        self._change(lambda record: record.strokes.extend([record.undone.pop()] if record.undone else []))

    def can_undo(self) -> bool:
        return bool(self._read().strokes)

    def can_redo(self) -> bool:
        return bool(self._read().undone)

    def rename_class(self, old: str, new: str) -> None:
        """Into a class that exists, it merges the two."""
        new = _checked_name(new)

        def rename(record: _Record) -> None:
            for stroke in record.strokes + record.undone:
                if old != ERASER and stroke.class_name == old:
                    stroke.class_name = new
            if old in record.colours:
                record.colours.setdefault(new, record.colours.pop(old))

        self._change(rename)

    def colours(self) -> dict[str, tuple[int, int, int]]:
        return self._read().colours

    def set_colour(self, name: str, colour: tuple[int, int, int]) -> None:
        self._change(lambda record: record.colours.update({name: colour}))

    def set_colours(self, colours: Mapping[str, tuple[int, int, int]]) -> None:
        """In place of all the others. The viewer lists these classes in this order, even those with no strokes."""
        self._change(lambda record: setattr(record, "colours", dict(colours)))

    def teaching(self) -> Teaching | None:
        return self._read().teaching

    def set_teaching(self, teaching: Teaching) -> None:
        self._change(lambda record: setattr(record, "teaching", teaching))

    def _add(self, shape: shapely.Geometry, class_name: str) -> None:
        if not np.isfinite(shapely.get_coordinates(shape)).all() or not (area := merge_regions([shape])).area:
            raise PlutoError("A stroke must cover some area. Give a polygon, or a line with a width.")
        parts = [part for part in shapely.get_parts(area) if part.area]
        self._append(_Stroke(class_name=class_name, wkb=shapely.force_2d(shapely.multipolygons(parts)).wkb_hex))

    def _append(self, stroke: _Stroke) -> None:
        def append(record: _Record) -> None:
            record.strokes, record.undone = [*record.strokes, stroke], []

        self._change(append)

    def _read(self) -> _Record:
        return (
            read_versioned(self.path, _Record, FORMAT_VERSION, _CURE, _MAX_BYTES) if self.path.exists() else _Record()
        )

    def _change(self, change: Callable[[_Record], None]) -> None:
        with folder_lock(self.path.parent):
            change(record := self._read())
            if self.path.exists() or record != _Record():
                write_versioned(self.path, record, indent=None)


def _checked_name(name: str) -> str:
    if not 0 < len(name := " ".join(name.split())) <= MAX_NAME or not name.isprintable():
        raise PlutoError(f"Name the class with 1 to {MAX_NAME} printable characters.")
    return name
