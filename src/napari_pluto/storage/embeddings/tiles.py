"""Square tiles on a slide, and a score for each. Lengths are in level-0 pixels."""

import csv
import math
import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_pluto.arrays import Floats, Mask
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.frames import geo_frame
from napari_pluto.progress import SILENT, Progress
from napari_pluto.tables import inert

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from pandas import DataFrame

MAX_SQUARES = 100_000_000
"""The most squares in the rectangle around a slide's tiles. A 25 × 75 mm slide has 2 million of 31 µm."""
_FINE_SQUARES = 16_000_000
_MAX_SPLIT = 32
_CSV_BATCH = 8192


@dataclass(frozen=True, eq=False)
class Raster:
    index: NDArray[np.int32]
    """(rows, columns), with each square's tile number, or -1."""
    left: float
    top: float
    step: float

    def square_at(self, x: float, y: float) -> tuple[int, int] | None:
        """The row and column at a level-0 point, if a tile is there."""
        row, column = math.floor((y - self.top) / self.step), math.floor((x - self.left) / self.step)
        rows, columns = self.index.shape
        return (row, column) if 0 <= row < rows and 0 <= column < columns and self.index[row, column] >= 0 else None


@dataclass(frozen=True, eq=False)
class Tiles:
    """A tile's score applies to its central square, of side `stride`. Those of our own tiles meet without gaps."""

    corners: Floats
    """(N, 2), the x and y of top-left corners."""
    side: float
    stride: float

    def __len__(self) -> int:
        return len(self.corners)

    @property
    def centres(self) -> Floats:
        return self.corners + self.side / 2

    @property
    def square_corners(self) -> Floats:
        return self.corners + (self.side - self.stride) / 2

    def to_dataframe(self) -> "DataFrame":
        """The box of each central square."""
        import pandas as pd

        return pd.DataFrame(self.square_corners, columns=["x", "y"]).assign(width=self.stride, height=self.stride)

    def with_squares(self, frame: "DataFrame") -> "GeoDataFrame":
        return geo_frame(frame, shapely.box(*self.square_corners.T, *(self.square_corners + self.stride).T))

    def areas_mm2(self, width: int, height: int, mpp: float) -> Floats:
        """(N,), the area of each central square that lies on a slide of this size."""
        corners, size = self.square_corners, (width, height)
        sides = (corners + self.stride).clip(0, size) - corners.clip(0, size)
        return sides.prod(axis=1) * (mpp / 1000) ** 2

    def raster(self) -> Raster:
        """If imported tiles lie on no single grid, `step` is a fraction of `stride` and a tile has several squares."""
        if not len(self):
            return Raster(np.full((1, 1), -1, np.int32), 0.0, 0.0, self.stride)
        squares = self.square_corners
        first = squares.min(axis=0)
        places = (squares - first) / self.stride
        split = _split(places)
        columns, rows = np.rint(places * split).astype(np.intp).T
        index = np.full((rows.max() + split, columns.max() + split), -1, np.int32)
        numbers = np.arange(len(self), dtype=np.int32)
        for down, across in product(range(split), repeat=2):
            index[rows + down, columns + across] = numbers
        return Raster(index, float(first[0]), float(first[1]), self.stride / split)


def _split(places: Floats) -> int:
    """The fewest parts of a stride that put all the (N, 2) places on a grid, or else the most that memory allows."""
    most = int(np.clip(math.sqrt(_FINE_SQUARES / np.prod(places.max(axis=0) + 1)), 1, _MAX_SPLIT))
    fractions = np.unique(places % 1)
    return next((n for n in range(1, most) if np.abs(fractions * n - np.rint(fractions * n)).max() < 0.01), most)


@dataclass(frozen=True, eq=False)
class TileScores:
    tiles: Tiles
    classes: tuple[str, ...]
    values: Floats
    """(N, C). For an unknown tile, probabilities are NaN and contributions are zero."""
    unknown: Mask | None = None
    """(N,), true for tissue that the head does not know. None from a head that answers for anything."""

    @property
    def is_known(self) -> Mask:
        return np.ones(len(self.tiles), bool) if self.unknown is None else ~self.unknown

    def export(self, path: str | os.PathLike[str], progress: Progress = SILENT) -> None:
        """As CSV, a row a tile: the box of its central square, its score for each class, and if it is unknown."""
        path = Path(path)
        if path.suffix.lower() != ".csv":
            raise PlutoError(f"Cannot export to {path.name}. End its name with .csv.")
        squares, side = self.tiles.square_corners.round(2) + 0.0, f"{round(self.tiles.stride, 2):.10g}"
        names, columns = [*map(inert, self.classes)], [squares, self.values]
        if self.unknown is not None:
            names, columns = [*names, "is_unknown"], [*columns, self.unknown[:, None].astype(float)]
        line = f"%.10g,%.10g,{side},{side}{',%.7g' * len(names)}\r\n"
        with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerow(["x", "y", "width", "height", *names])
            for start in range(0, len(squares), _CSV_BATCH):
                rows = np.hstack([each[start : start + _CSV_BATCH] for each in columns])
                file.writelines((line % tuple(row)).replace("nan", "") for row in rows.tolist())
                progress.stage("Exporting", start + len(rows), len(squares))


def read_tile_scores(path: Path) -> TileScores:
    """Read a table that version 0.1 exported. It does not record overlap, so each tile is its central square."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file)
            header = next(rows, [])
            if header[:4] != ["x", "y", "width", "height"] or len(header) < 6:
                raise ValueError("its columns were changed")
            row_type: np.dtype[Any] = np.dtype((float, len(header)))
            table = np.fromiter(([float(cell) for cell in row] for row in rows), row_type)
    except (OSError, ValueError, csv.Error) as error:
        raise PlutoError(f"{path} cannot be read ({one_line(error)}). Classify the slide again.") from error
    side = float(table[0, 2]) if len(table) else 1.0
    classes = tuple(name[1:] if inert(name[1:]) == name else name for name in header[4:])
    return TileScores(Tiles(table[:, :2], side, side), classes, table[:, 4:].astype(np.float32))
