"""A slide's artefacts on disk: a small picture for each tile that was looked at, and what the user has kept."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, field_validator

from napari_pluto.arrays import Mask
from napari_pluto.atomic import replacing
from napari_pluto.storage.objects.summaries import Stamp, Tile, stamp_of
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
EDIT_FILE = "tissue/artefacts.json"
SQUARE_UM = 8.0
TILE_SQUARES = 128
Codes = NDArray[np.uint8]
"""(rows, columns) of squares. Each is 0, or an `Artefact`."""


class Artefact(IntEnum):
    INK = 1
    FOLDS = 2
    BLUR = 3

    @property
    def word(self) -> str:
        return self.name.lower()

    @property
    def colour(self) -> str:
        return ("#ff3b1f", "#ffb000", "#00a2ff")[self - 1]

    @property
    def colour_name(self) -> str:
        return ("red", "yellow", "blue")[self - 1]


@dataclass(frozen=True)
class Artefacts:
    shapes: dict[Artefact, shapely.Geometry] = field(default_factory=dict)
    """In level-0 pixels. None is empty, and none overlaps another."""

    @cached_property
    def region(self) -> shapely.Geometry:
        shapely.prepare(region := shapely.union_all([shapely.MultiPolygon(), *self.shapes.values()]))
        return region

    def within(self, area: shapely.Geometry) -> "Artefacts":
        near = self.shapes if self.region.intersects(area) else {}
        return _of({kind: shape.intersection(area) for kind, shape in near.items()})

    def without(self, area: shapely.Geometry) -> "Artefacts":
        return _of({kind: shape.difference(area) for kind, shape in self.shapes.items()})

    def cut_from(self, area: shapely.Geometry) -> shapely.Geometry:
        return _polygons(area.difference(self.region)) if self.region.intersects(area) else area

    def mm2(self, mpp: float) -> dict[Artefact, float]:
        return {kind: shape.area * (mpp / 1000) ** 2 for kind, shape in self.shapes.items()}

    def note(self, mpp: float) -> str:
        """It is empty if there are none."""
        sizes = ", ".join(f"{kind.word} ({mm2:.3g} mm²)" for kind, mm2 in self.mm2(mpp).items())
        return sizes and f"Left out as artefacts: {sizes}."


def _of(shapes: dict[Artefact, shapely.Geometry]) -> Artefacts:
    return Artefacts({kind: _polygons(shape) for kind, shape in shapes.items() if shape.area > 1})


def _polygons(shape: shapely.Geometry) -> shapely.Geometry:
    if isinstance(shape, shapely.Polygon | shapely.MultiPolygon):
        return shape
    return shapely.MultiPolygon([part for part in shapely.get_parts(shapely.get_parts(shape)) if part.area])


class ArtefactEdit(BaseModel):
    """How the user has overruled what was found."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    keeps_all: bool = False
    kept: str = shapely.Polygon().wkb_hex
    """The area in which nothing is left out, as WKB in level-0 pixels."""

    @field_validator("kept")
    @classmethod
    def _is_an_area(cls, kept: str) -> str:
        shape = shapely.from_wkb(kept, on_invalid="ignore")
        if not isinstance(shape, shapely.Polygon | shapely.MultiPolygon) or not shape.is_valid:
            raise ValueError("it is not an area")
        return kept

    @property
    def kept_area(self) -> shapely.Geometry:
        return shapely.from_wkb(self.kept)


def read_edit(slide_folder: Path) -> ArtefactEdit:
    if not (path := slide_folder / EDIT_FILE).exists():
        return ArtefactEdit()
    return read_versioned(path, ArtefactEdit, FORMAT_VERSION, "Delete it to leave out all that was found.")


def write_edit(slide_folder: Path, edit: ArtefactEdit) -> None:
    if edit.keeps_all or not edit.kept_area.is_empty:
        write_versioned(slide_folder / EDIT_FILE, edit)
    else:
        (slide_folder / EDIT_FILE).unlink(missing_ok=True)


@dataclass(frozen=True)
class ArtefactTiles:
    """They can all be made again, so a damaged file counts as missing."""

    slide_folder: Path
    mpp: float
    detector_version: int

    @property
    def folder(self) -> Path:
        return self.slide_folder / "tissue" / f"artefacts-v{self.detector_version}-{self.mpp!r}mpp"

    def tiles(self) -> set[Tile]:
        return set(_read_tiles(self._listing()))

    def artefacts(self) -> Artefacts:
        return _joined(self._listing(), self.mpp)

    def picture(self, shape: tuple[int, int], step: int) -> Codes:
        """Every `step`th square of a slide of this shape. `step` divides a tile."""
        picture, side = np.zeros([-(-length // step) for length in shape], np.uint8), TILE_SQUARES // step
        for (column, row), codes in _read_codes(path for path, _ in self._listing()):
            part, place = codes[::step, ::step], picture[row * side :, column * side :]
            place[: len(part), : part.shape[1]] = part[: len(place), : place.shape[1]]
        return picture

    def write(self, tile: Tile, codes: Codes) -> None:
        with replacing(self.folder / f"{tile[1]}_{tile[0]}.png") as scratch:
            Image.fromarray(codes).save(scratch, "PNG")

    def _listing(self) -> tuple[tuple[Path, Stamp], ...]:
        return tuple((path, stamp_of(path)) for path in sorted(self.folder.glob("[0-9]*_[0-9]*.png")))


@lru_cache(2)
def _read_tiles(listing: tuple[tuple[Path, Stamp], ...]) -> dict[Tile, dict[Artefact, shapely.Geometry]]:
    """Shapes are counted in squares, so that those of neighbouring tiles meet exactly."""
    tiles = {}
    for (column, row), codes in _read_codes(path for path, _ in listing):
        corner = column * TILE_SQUARES, row * TILE_SQUARES
        tiles[column, row] = {kind: outline(codes == kind, *corner) for kind in Artefact if kind.value in codes}
    return tiles


def _read_codes(paths: Iterable[Path]) -> Iterator[tuple[Tile, Codes]]:
    for path in paths:
        with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            row, column = map(int, path.stem.split("_"))
            with Image.open(path, formats=["PNG"]) as image:
                if image.mode == "L" and max(image.size) <= TILE_SQUARES:
                    yield (column, row), np.asarray(image)


@lru_cache(2)
def _joined(listing: tuple[tuple[Path, Stamp], ...], mpp: float) -> Artefacts:
    tiles = _read_tiles(listing).values()
    shapes = {kind: shapely.union_all([each[kind] for each in tiles if kind in each]).simplify(0) for kind in Artefact}
    return _of({kind: shapely.transform(shape, lambda at: at * SQUARE_UM / mpp) for kind, shape in shapes.items()})


def outline(mask: Mask, left: int = 0, top: int = 0) -> shapely.Geometry:
    """The mask's squares, each one unit wide."""
    rows, ends = np.nonzero(np.diff(mask, prepend=False, append=False))
    runs = shapely.box(left + ends[::2], top + rows[::2], left + ends[1::2], top + rows[::2] + 1)
    return _polygons(shapely.union_all(runs))
