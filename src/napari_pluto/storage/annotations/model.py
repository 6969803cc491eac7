"""What every format is read into and written from, and the report of what was dropped or changed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

import shapely

from napari_pluto.colours import Colour, from_hex

REGION, DETECTION, CELL, TILE = "annotation", "detection", "cell", "tile"
OBJECT_TYPES = (REGION, DETECTION, CELL, TILE)
AREA_UM2 = "Area µm^2"
"""QuPath's name for that measurement."""
_BATCH = 1000
_BATCH_CORNERS = 200_000
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Annotation:
    """One object: an area, a line or points, in level-0 pixels."""

    geometry: shapely.Geometry
    class_name: str = ""
    """Empty if unclassified. A class of several parts is written as QuPath shows it: `Tumor: Positive`."""
    class_colour: Colour | None = None
    object_type: str = REGION
    """annotation, detection, cell or tile."""
    name: str = ""
    colour: Colour | None = None
    """The object's own, which overrides its class's."""
    measurements: Mapping[str, float] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    nucleus: shapely.Geometry | None = None
    """Of a cell, whose `geometry` is the whole cell."""
    id: str = ""
    """A UUID, or empty."""
    is_locked: bool = False
    is_ellipse: bool = False

    @property
    def label(self) -> str:
        return self.class_name or self.name


class Frame(Protocol):
    """What annotations need to know of a slide."""

    @property
    def path(self) -> Path: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def origin(self) -> tuple[int, int]: ...


class ConversionNotes:
    """Counts what is dropped or changed, so that a million objects give a few lines."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self.stated_mpp: float | None = None
        """The resolution of the image that the file was drawn on, if the file records it."""

    def count(self, what: str, number: int = 1) -> None:
        if number:
            self._counts[what] += int(number)

    def say(self, what: str) -> None:
        self._counts[what] += 0

    def lines(self) -> tuple[str, ...]:
        return tuple(f"{what} ({number:,})." if number else f"{what}." for what, number in self._counts.items())


def class_parts(name: str) -> list[str]:
    """The names that QuPath derives a class from. It throws on a name that is empty, or has a colon or a line break."""
    return [part for each in name.split(":") if (part := " ".join(each.splitlines()).strip())]


def qupath_class(name: str, colour: Colour) -> dict[str, object]:
    """A Feature's `classification`."""
    parts = class_parts(name) or ["Unnamed"]
    return {"names": parts, "color": colour} if len(parts) > 1 else {"name": parts[0], "color": colour}


def read_hex(text: str, report: ConversionNotes) -> Colour | None:
    try:
        return from_hex(text) if text else None
    except ValueError:
        report.count("Dropped colours that cannot be read")
        return None


def in_batches(items: Iterable[_T], corners_of: Callable[[_T], int] = lambda item: 0) -> Iterator[list[_T]]:
    """Batches are large enough for shapely to work on arrays, and small enough to keep memory flat and Cancel quick."""
    batch, corners = list[_T](), 0
    for item in items:
        batch.append(item)
        corners += corners_of(item)
        if len(batch) == _BATCH or corners >= _BATCH_CORNERS:
            yield batch
            batch, corners = [], 0
    if batch:
        yield batch
