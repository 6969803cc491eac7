"""Putting all of a slide's corrections, with their history, into other coordinates."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import shapely

from napari_pluto.arrays import Floats
from napari_pluto.storage.corrections.database import SQUARE, Role, Transaction, squares_of, transaction
from napari_pluto.storage.objects.outlines import DECIMALS

Move = Callable[[Floats], Floats]
"""Takes and gives (N, 2) points. It keeps areas, and keeps boxes upright."""
_BATCH = 10_000


def move_corrections(path: Path, move: Move, width: int, height: int) -> None:
    """`width` and `height` are the slide's in the new coordinates."""
    with transaction(path, writes=True) as file:
        if not (slide := file.slide()):
            return
        slide = slide.model_copy(update={"width": width, "height": height})
        file.sql.execute("UPDATE state SET slide = ?", [slide.model_dump_json()])
        _move_shapes(file, move)
        for edit, boxes in file.sql.execute("SELECT id, boxes FROM edits").fetchall():
            moved = _moved_boxes(np.frombuffer(boxes, "<f8").reshape(-1, 4), move)
            file.sql.execute("UPDATE edits SET boxes = ? WHERE id = ?", [moved.astype("<f8").tobytes(), edit])
        squares = file.sql.execute("SELECT kind, x, y, revision FROM squares ORDER BY revision").fetchall()
        file.sql.execute("DELETE FROM squares")
        for kind, x, y, revision in squares:
            box = _moved_boxes(np.array([[x, y, x + 1, y + 1]], float) * SQUARE, move)
            left, top, right, bottom = squares_of(box.reshape(2, 2), slide).ravel().tolist()
            places = product(range(left, right + 1), range(top, bottom + 1))
            file.sql.executemany("REPLACE INTO squares VALUES (?, ?, ?, ?)", [(kind, *at, revision) for at in places])


def _move_shapes(file: Transaction, move: Move) -> None:
    query, last = "SELECT id, x, y, wkb FROM shapes WHERE id > ? ORDER BY id LIMIT ?", 0
    while rows := file.sql.execute(query, [last, _BATCH]).fetchall():
        ids, xs, ys, wkb = zip(*rows, strict=True)
        polygons = shapely.transform(shapely.from_wkb(wkb), move)
        numbers = np.column_stack([move(np.column_stack([xs, ys])).round(DECIMALS), shapely.bounds(polygons)])
        file.sql.executemany(
            "UPDATE shapes SET x = ?, y = ?, xmin = ?, ymin = ?, xmax = ?, ymax = ?, wkb = ? WHERE id = ?",
            zip(*numbers.T.tolist(), shapely.to_wkb(polygons), ids, strict=True),
        )
        last = ids[-1]
    file.sql.execute("DELETE FROM places")
    file.sql.execute(f"INSERT INTO places SELECT id, xmin, xmax, ymin, ymax FROM shapes WHERE role < {Role.REVIEWED:d}")


def _moved_boxes(boxes: Floats, move: Move) -> Floats:
    return np.sort(move(boxes.reshape(-1, 2)).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
