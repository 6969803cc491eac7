"""Loading and scoring a million measured nuclei, without a viewer.

.venv/bin/python benchmarks/performance/million_scores.py
"""

import resource
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import TypeVar

import numpy as np
import shapely

from napari_pluto.analysis.score.areas import Area
from napari_pluto.analysis.score.counts import Scorer
from napari_pluto.analysis.score.hotspots import find_hotspots
from napari_pluto.storage.nuclei.columns import ObjectFeatures, keys_of
from napari_pluto.storage.nuclei.measurements import NUCLEAR_DAB
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.table import (
    ABSORBANCE_COLUMNS,
    MEASUREMENTS_FOLDER,
    CellTypePredictions,
    NucleusLoader,
)
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.shape_measures import SHAPE_COLUMNS
from napari_pluto.storage.objects.store import Manifest, ObjectStore, StoredTile, store_in
from napari_pluto.storage.positivity import grades

TILES_A_SIDE, NUCLEI_A_TILE, TILE_WIDTH, MPP = 32, 977, 1920, 0.25
SIDE = TILES_A_SIDE * TILE_WIDTH
Result = TypeVar("Result")


def made_store(root: Path) -> ObjectStore:
    slide = {"slide_name": "made", "slide_fingerprint": "0" * 64, "width": SIDE, "height": SIDE, "mpp": MPP}
    head = {"head_name": "nuclei", "head_sha256": "0", "head_mpp": 0.5, "backbone": "none"}
    store = store_in(root, Manifest(**slide, **head, tile_side=960, tile_margin=48))
    random, facts = np.random.default_rng(0), ObjectFeatures(store, MEASUREMENTS_FOLDER)
    for number, tile in enumerate(product(range(TILES_A_SIDE), repeat=2)):
        x, y = ((random.random((NUCLEI_A_TILE, 2)) + tile) * TILE_WIDTH).T
        objects = measure(shapely.box(x - 12, y - 12, x + 12, y + 12), "nucleus", MPP, 1 + number * NUCLEI_A_TILE)
        store.write(tile, StoredTile(objects, None))
        columns = {name: random.random(NUCLEI_A_TILE, np.float32) for name in (*SHAPE_COLUMNS, *ABSORBANCE_COLUMNS)}
        facts.add(tile, keys_of(objects), columns)
    return store


def timed(name: str, work: Callable[[], Result]) -> Result:
    start, start_cpu = time.perf_counter(), time.process_time()
    result = work()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - start_cpu
    print(f"{name}: {1000 * seconds:,.0f} ms ({1000 * cpu_seconds:,.0f} of CPU)")
    return result


def main(root: Path) -> None:
    loader = NucleusLoader(made_store(root))
    table = timed("Loading", loader.load)
    timed("Loading again", loader.load)
    types = CellTypePredictions(table.key, table.id % 3, ("tumour", "lymphocyte", "stromal"))
    table = timed("Joining types", lambda: table.with_types(types))
    halves = [shapely.box(left, 0, left + SIDE / 2, SIDE).segmentize(100) for left in (0, SIDE / 2)]
    scorer = timed(
        "Placing in regions", lambda: Scorer(table, [Area(f"{n}", half, 118) for n, half in enumerate(halves)])
    )

    def scored(thresholds):
        return scorer.scores(grades(scorer.table.values(NUCLEAR_DAB, Stains()), thresholds), "nuclear")

    timed("Scoring with new stains", lambda: scored((0.2, 0.4, 0.6)))
    timed("Scoring with a new threshold", lambda: scored((0.25, 0.4, 0.6)))
    is_positive = grades(table.values(NUCLEAR_DAB, Stains()), (0.2, 0.4, 0.6)) > 0
    timed("Hotspots", lambda: find_hotspots(table, scorer.areas, scorer.rows(), is_positive, 500, 100))
    print(f"{len(table):,} nuclei; peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
