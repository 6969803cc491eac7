"""What the user has taught on one slide: classes and drawings, and the file that keeps them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

import shapely
from pydantic import Field, model_validator

from napari_pluto.colours import Colour, free_colour, from_hex, to_hex, usual_colour
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import Record
from napari_pluto.storage.annotations.regions import merge_regions
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
MAX_CLASSES = 32
MAX_NAME = 60
_MAX_BYTES = 50_000_000
_TABLE_COLUMNS = ("x", "y", "width", "height")
"""A class becomes a column beside these, in the table of tiles."""

Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]


class TaughtClass(Record):
    name: str = Field(min_length=1, max_length=MAX_NAME)
    colour: str = Field(pattern="^#[0-9a-fA-F]{6}$")
    stands_for: str = ""
    """For cell types: the type in the head that this class was made from, if any."""
    is_tumour: bool = False


class Drawing(Record):
    owner: int = Field(ge=0)
    """The index of its class."""
    kind: Literal["stroke", "region"]
    points: tuple[tuple[Coordinate, Coordinate], ...] = Field(min_length=1)
    """Level-0 x and y."""

    def line(self) -> shapely.Geometry:
        if len(set(self.points)) == 1:
            return shapely.Point(self.points[0])
        return shapely.LineString(self.points + self.points[:1] if self.kind == "region" else self.points)

    def inside(self) -> shapely.Geometry:
        """Empty for a stroke."""
        encloses = self.kind == "region" and len(set(self.points)) >= 3
        return merge_regions([shapely.Polygon(self.points)] if encloses else [])

    def moved(self, right: float, down: float) -> Self:
        return self.model_copy(update={"points": tuple((x + right, y + down) for x, y in self.points)})


class TrainingExamples(Record):
    """It is immutable: each edit returns a new one, and undo goes back to the old one."""

    format_version: Literal[1] = 1
    classes: tuple[TaughtClass, ...] = Field(max_length=MAX_CLASSES)
    drawings: tuple[Drawing, ...]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if any(drawing.owner >= len(self.classes) for drawing in self.drawings):
            raise ValueError("a drawing belongs to no class")
        if len({each.name.casefold() for each in self.classes}) < len(self.classes):
            raise ValueError("two classes have one name")
        return self

    def with_drawings(self, *drawings: Drawing) -> "TrainingExamples":
        return TrainingExamples(classes=self.classes, drawings=drawings)

    def with_new_class(self, reserved: Iterable[Colour] = ()) -> "TrainingExamples":
        names = {each.name.casefold() for each in self.classes}
        number = next(n for n in range(len(names) + 1, 2 * len(names) + 2) if f"class {n}" not in names)
        used = {*reserved, *(from_hex(each.colour) for each in self.classes)}
        colour = to_hex(free_colour(f"Class {number}", used))
        classes = (*self.classes, TaughtClass(name=f"Class {number}", colour=colour))
        return TrainingExamples(classes=classes, drawings=self.drawings)

    def without_class(self, index: int) -> "TrainingExamples":
        kept = [each for each in self.drawings if each.owner != index]
        return TrainingExamples(
            classes=self.classes[:index] + self.classes[index + 1 :],
            drawings=tuple(each.model_copy(update={"owner": each.owner - (each.owner > index)}) for each in kept),
        )

    def renamed(self, index: int, name: str) -> "TrainingExamples":
        name = " ".join(name.split())
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise PlutoError(f"Give the class a name of 1 to {MAX_NAME} printable characters.")
        if name.casefold() in _TABLE_COLUMNS:
            raise PlutoError(f"'{name}' is a column of the exported tables. Give the class another name.")
        if any(each.name.casefold() == name.casefold() for at, each in enumerate(self.classes) if at != index):
            raise PlutoError(f"There is a class '{name}' already. Give this one another name.")
        usual, used = usual_colour(name), [from_hex(each.colour) for each in self.classes]
        if usual and usual not in used and re.fullmatch(r"Class \d+", self.classes[index].name):
            return self._with_class(index, name=name, colour=to_hex(usual))
        return self._with_class(index, name=name)

    def recoloured(self, index: int, colour: str) -> "TrainingExamples":
        return self._with_class(index, colour=colour)

    def with_tumour(self, index: int | None) -> "TrainingExamples":
        """At most one class is tumour."""
        classes = (each.model_copy(update={"is_tumour": at == index}) for at, each in enumerate(self.classes))
        return TrainingExamples(classes=tuple(classes), drawings=self.drawings)

    def _with_class(self, index: int, **fields: str) -> "TrainingExamples":
        changed = TaughtClass.model_validate(self.classes[index].model_dump() | fields)
        return TrainingExamples(
            classes=(*self.classes[:index], changed, *self.classes[index + 1 :]), drawings=self.drawings
        )


def examples_path(slide_folder: Path) -> Path:
    return slide_folder / "teaching" / "lesson.json"


def write_examples(path: Path, examples: TrainingExamples) -> None:
    write_versioned(path, examples, indent=None)


def read_examples(path: Path) -> TrainingExamples:
    """A slide with no file has no classes and no drawings."""
    if not path.exists():
        return TrainingExamples(classes=(), drawings=())
    return read_versioned(
        path, TrainingExamples, FORMAT_VERSION, "Move that file away, and reopen the slide.", _MAX_BYTES
    )
