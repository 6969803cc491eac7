"""Reading `points/`: a CSV for each image, with a row for each nucleus. Free of torch."""

from pathlib import Path

import numpy as np

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.tables import Row
from pluto_training.common.datasets import files_by_stem, image_files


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
    return np.array(points).reshape(-1, 2)
