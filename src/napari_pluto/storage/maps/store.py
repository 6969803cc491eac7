"""A slide's stored maps. Heads that differ only in what they were taught share one network, and so its tiles."""

import math
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from napari_pluto.arrays import Mask
from napari_pluto.atomic import replacing
from napari_pluto.errors import damaged
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
FOLDER = "maps"
SIDE = 256
"""Of a tile, in squares."""
PATCH = 4
"""The squares across a patch, which has one set of features."""
BLOCK = 32
"""The squares across a block. A tile at the edge of the tissue is mapped only in the blocks that hold some."""
FEATURE_MARGIN = 3
"""The patches around a tile whose features it keeps too, so that a taught map has no seams."""
_CURE = "Delete it, and map the slide again."

Tile = tuple[int, int]
"""Column, row."""


class MapGrid(BaseModel, frozen=True):
    """A network's squares on a slide. The last row and column end at the slide's edge."""

    width: PositiveInt
    height: PositiveInt
    mpp: PositiveFloat
    square: PositiveFloat
    """In level-0 pixels."""
    rows: PositiveInt
    columns: PositiveInt
    network: str = Field(pattern="^[0-9a-f]{12}$")
    """A digest of its weights."""
    classes: tuple[str, ...]
    """The network's own."""

    @property
    def tiles_across(self) -> tuple[int, int]:
        return math.ceil(self.columns / SIDE), math.ceil(self.rows / SIDE)


class TaughtLayer(BaseModel, frozen=True, allow_inf_nan=False):
    weight: list[list[float]]
    """(classes, inputs)"""
    bias: list[float]


class MapRecord(BaseModel, frozen=True):
    """All that is needed to read a head's map without the head."""

    format_version: Literal[1] = 1
    head_name: str
    head_sha256: str
    grid: MapGrid
    classes: tuple[str, ...]
    colours: dict[str, tuple[int, int, int]] = {}
    taught: TaughtLayer | None = None


@dataclass(frozen=True)
class MapTiles:
    """A tile is written at once, and is replaced only by one that has more blocks."""

    slide_folder: Path
    grid: MapGrid

    @property
    def folder(self) -> Path:
        return self.slide_folder / FOLDER / f"{self.grid.network}-{self.grid.mpp!r}mpp"

    def has(self, tile: Tile) -> bool:
        return self._path(tile).exists()

    def stored(self) -> list[Tile]:
        places = (path.stem.split("_") for path in self.folder.glob("[0-9]*_[0-9]*.npz"))
        return sorted((int(column), int(row)) for column, row in places if column.isdecimal() and row.isdecimal())

    def write(
        self, tile: Tile, probabilities: NDArray[np.uint8], features: NDArray[np.int8], blocks: Mask | None = None
    ) -> None:
        """`probabilities` is (classes, rows, columns) in 255ths, over whole patches. `features` has its margin.

        `blocks` are those that are mapped, unless all are.
        """
        classes, rows, _ = probabilities.shape
        by_patch = probabilities.reshape(classes, rows // PATCH, PATCH, -1, PATCH).mean(axis=(2, 4), dtype=np.float32)
        arrays = {"probabilities": probabilities, "by_patch": by_patch.round().astype(np.uint8), "features": features}
        arrays["blocks"] = np.ones((SIDE // BLOCK,) * 2, bool) if blocks is None else blocks
        with replacing(self._path(tile)) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            for name, array in arrays.items():
                # Features hardly compress, and are read at each stroke of teaching.
                archive.compression = zipfile.ZIP_STORED if name == "features" else zipfile.ZIP_DEFLATED
                with archive.open(f"{name}.npy", "w") as file:
                    np.save(file, array)

    def read(self, tile: Tile, name: Literal["probabilities", "by_patch", "features"]) -> NDArray[Any]:
        path = self._path(tile)
        return (_squares if name == "probabilities" else _patches)(path, name, path.stat().st_mtime_ns)

    def blocks(self, tile: Tile) -> Mask:
        """Those that are mapped, by row and column."""
        if not (path := self._path(tile)).exists():
            return np.zeros((SIDE // BLOCK,) * 2, bool)
        return _blocks(path, "blocks", path.stat().st_mtime_ns)

    def _path(self, tile: Tile) -> Path:
        return self.folder / "{}_{}.npz".format(*tile)


def _load(path: Path, name: str, _modified: int) -> NDArray[Any]:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            array: NDArray[Any] = np.lib.format.read_array(file)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        raise damaged(path, error, _CURE) from error
    array.flags.writeable = False
    return array


_squares, _patches, _blocks = lru_cache(32)(_load), lru_cache(512)(_load), lru_cache(8192)(_load)


def _record_path(slide_folder: Path, head_name: str, mpp: float) -> Path:
    return slide_folder / FOLDER / "heads" / f"{head_name}-{mpp!r}mpp.json"


def read_record(slide_folder: Path, head_name: str, mpp: float) -> MapRecord | None:
    """That of the latest head of this name."""
    path = _record_path(slide_folder, head_name, mpp)
    return read_versioned(path, MapRecord, FORMAT_VERSION, _CURE) if path.exists() else None


def write_record(slide_folder: Path, record: MapRecord) -> None:
    write_versioned(_record_path(slide_folder, record.head_name, record.grid.mpp), record, indent=None)


def list_records(slide_folder: Path, mpp: float) -> list[MapRecord]:
    """The latest first."""
    paths = sorted((slide_folder / FOLDER / "heads").glob(f"*-{mpp!r}mpp.json"), key=lambda path: -path.stat().st_mtime)
    return [read_versioned(path, MapRecord, FORMAT_VERSION, _CURE) for path in paths]
