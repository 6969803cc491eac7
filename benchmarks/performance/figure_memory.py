"""Time and peak memory of 4,000 px figures of whole slides, from 0.4 to 40 gigapixels and up to a million nuclei.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/figure_memory.py
"""

import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import shapely
from large_slides import build_slide
from million_nuclei import MPP, apart, peak_mb, tile_px

import napari_pluto as pluto
from napari_pluto.analysis.segment.plan import plan_segmentation
from napari_pluto.models.cards import find_head
from napari_pluto.project.project import store_for
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.store import StoredTile

NUCLEI_A_TILE, WIDTH = 1000, 4000


def prepare(path: Path, side: int, tiles_across: int) -> None:
    """Made nuclei fill a square of tiles at the slide's corner."""
    # A made identity spares hashing 40 gigapixels.
    slide = pluto.open_slide(build_slide(path, side)).with_identity(f"{side:064}"[::-1])
    store = plan_segmentation(store_for(slide, path.parent / "out"), find_head("nuclei"), tissue_only=False).store
    places = np.random.default_rng(0).uniform(0, tile_px(store), (NUCLEI_A_TILE, 2))
    nuclei = shapely.buffer(shapely.points(places), 16, quad_segs=4)
    for number, tile in enumerate(product(range(tiles_across), repeat=2)):
        moved = shapely.transform(nuclei, lambda xy, tile=tile: (xy + np.multiply(tile, tile_px(store))).round(2))
        store.write(tile, StoredTile(measure(moved, "nucleus", MPP, 1 + number * NUCLEI_A_TILE), None))


def draw(path: Path) -> str:
    slide, figure = pluto.open_slide(path), pluto.figure
    before, began = peak_mb(), time.process_time()
    figure(slide, path.with_suffix(".png"), out=path.parent / "out", width=WIDTH, show="nuclei")
    return f"{time.process_time() - began:.1f} s of CPU, {peak_mb() - before:.0f} MB over the {before:.0f} MB at start"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for side, tiles_across in ((20_000, 10), (200_000, 32)):
            apart(prepare, path := Path(folder, f"{side}.tif"), side, tiles_across)
            print(f"{side**2 / 1e9:g} gigapixels, {tiles_across**2 * NUCLEI_A_TILE:,} nuclei: {apart(draw, path)}")
