"""What a map costs, in this process's CPU time: mapping, and then reading, correcting and teaching a large one.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/tissue_map_speed.py [HEAD]
"""

import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

import napari_pluto as pluto
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.maps.teach import MapTeacher
from napari_pluto.models.cards import find_head
from napari_pluto.progress import SILENT
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.maps.store import SIDE, TaughtLayer
from napari_pluto.storage.maps.strokes import StrokeFile, brush_shape

MAPPED, LARGE = 3, 14
"""Tiles across the slide that is mapped, and across the one that is made of copies of its middle tile."""


@contextmanager
def timed(what: str, mm2: float = 0) -> Iterator[None]:
    start = time.process_time()
    yield
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    rate = f"{seconds / mm2:.3f} a mm²" if mm2 else ""
    print(f"{what:44}{seconds:7.2f} core-seconds  {rate:14}  peak {peak} MB", flush=True)


def main(out: Path) -> None:
    head = find_head(sys.argv[1] if sys.argv[1:] else "tissue-map")
    tissue = pluto.open_slide(Path(os.environ["PLUTO_DATA"]) / "regions/bcss/images/1008.jpg", 0.25)
    pixels, side = tissue.read(pluto.Box(0, 0, tissue.width, tissue.height), 1.0)[:1024, :1024], MAPPED * 1024
    pixels = np.pad(pixels, [(0, side - len(pixels)), (0, side - pixels.shape[1]), (0, 0)], "symmetric")
    store, analysis = (
        store_for(array_slide(pixels, 1.0, str(out / "made")), out),
        MapTissue(head=head, tissue_only=False),
    )
    analysis.warm_up()
    with timed("Mapping", side**2 / 1e6):
        found = analysis.run(store, SILENT)

    sizes = {"width": LARGE * 1024, "height": LARGE * 1024, "rows": LARGE * SIDE, "columns": LARGE * SIDE}
    record = found.record.model_copy(update={"grid": found.grid.model_copy(update=sizes)})
    large, mm2 = replace(found, slide_folder=out / "large", record=record), (LARGE * 1.024) ** 2
    large.stored_tiles.folder.mkdir(parents=True)
    for column, row in large.tiles():
        shutil.copy(found.stored_tiles.folder / "1_1.npz", large.stored_tiles.folder / f"{column}_{row}.npz")
    print(f"Stored: {(found.stored_tiles.folder / '1_1.npz').stat().st_size / 1024**2:.2f} MB a mm²")
    with timed(f"Areas of {mm2:.0f} mm²", mm2):
        large.areas_mm2  # noqa: B018
    with timed("Their polygons, as GeoJSON", mm2):
        large.export(out / "large.geojson")

    strokes, teacher = StrokeFile(store.folder, "examples"), MapTeacher(head)
    for number, start in enumerate(np.random.default_rng(0).uniform(0, side - 400, (30, 2))):
        strokes.paint(brush_shape([start, start + 400], 30), "abc"[number % 3])
    for keeps_classes in (False, True):
        teacher.fit([store], keeps_classes)
        with timed(f"A 31st stroke and its fit, keeps_classes={keeps_classes}"):
            strokes.paint(shapely.Point(900 + 900 * keeps_classes, 900).buffer(80), "a")
            taught = teacher.fit([store], keeps_classes)
    assert taught
    layer = TaughtLayer(**{name: array.tolist() for name, array in taught.layer.items()})
    large = replace(large, record=record.model_copy(update={"classes": taught.classes, "taught": layer}))
    for what, squares in (("A view of 4 mm", np.s_[:1000]), ("The whole slide, every 4th square", np.s_[::4])):
        with timed(f"{what}, taught"):
            large.labels(squares, squares)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
