"""Reading `points/`: a CSV for each image, with a row for each nucleus. Free of torch."""

import re
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.tables import Row
from pluto_training.common.datasets import files_by_stem, image_files

_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def images_with_points(folder: Path) -> dict[Path, Path]:
    """Each image, and its table."""
    images, tables = image_files(folder), files_by_stem(folder / "points", {".csv"})
    for image in images:
        if image.stem not in tables:
            raise PlutoError(f"{image.name} has no points. Add {folder / 'points' / image.stem}.csv.")
    return {image: tables[image.stem] for image in images}


def places_of(rows: list[Row]) -> Floats:
    """(N, 2): row and column."""
    points = []
    for row in rows:
        x, y = row.number("x"), row.number("y")
        if x is None or y is None:
            raise PlutoError(f"{row.place} lacks its x or its y. Fill it in, or delete the row.")
        points.append((y, x))
    _refuse_grouped_digits(rows)
    return np.array(points).reshape(-1, 2)


def _refuse_grouped_digits(rows: list[Row]) -> None:
    """1,286 is a decimal only if the file's other numbers show that it writes decimals so."""
    cells = [(row, row.cells[axis]) for row in rows for axis in "xy"]
    for mark in ",.":
        marked = [(row, cell) for row, cell in cells if mark in cell]
        if 0 < len(marked) < len(cells) and all(_GROUPED.fullmatch(cell) for _, cell in marked):
            row, cell = marked[0]
            raise PlutoError(
                f"{row.place}: {cell} could be a decimal or {cell.replace(mark, '')}. "
                f"Write it as {cell.replace(mark, '')} or as {cell.replace(mark, '.')}0."
            )
