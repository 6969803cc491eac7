"""Peak memory of `train mil` on 500 stored bags of 10,000 tiles, beside a tenth as many. Each has a fresh process.

.venv/bin/python benchmarks/performance/mil_memory.py [BAGS [STEPS]]

The embeddings are random, in real stores: 16 GB of them, and 8 GB of scratch while training. All is deleted afterwards.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

TILES, WIDTH = 10_000, 768


def write_stores(folder: Path, count: int) -> list[Path]:
    from napari_pluto.storage.embeddings.embeddings import Origin
    from napari_pluto.storage.embeddings.store import embedding_store_for

    random, stores = np.random.default_rng(0), []
    corners = 224.0 * np.column_stack(np.divmod(np.arange(TILES), 100))
    noise = random.standard_normal((2 * TILES, WIDTH), np.float32)
    for number in range(count):
        features = noise[random.integers(len(noise), size=TILES)]
        features[: TILES // 20, :32] += number % 2
        origin = Origin(settings={}, backbone_identity="random")
        store = embedding_store_for(folder / str(number), origin, 224, 224)
        stores.append(store.appended([(corners, features)]).folder)
    return stores


def train(stores: list[Path], runs: Path, steps: int | None) -> tuple[float, float, float]:
    """Seconds, the out-of-fold AUROC, and peak gigabytes."""
    from napari_pluto.storage.embeddings.store import open_embedding_store
    from pluto_training.mil.bags import LabelledBags
    from pluto_training.mil.cross_validation import train_mil
    from pluto_training.mil.folds import assign_folds
    from pluto_training.mil.recipe import MilRecipe, MilSchedule

    began, numbers = time.perf_counter(), np.arange(len(stores))
    stored = [open_embedding_store(store).embeddings() for store in stores]
    bags = LabelledBags("random", ("a", "b"), [*map(str, numbers)], stored, numbers % 2, numbers)
    folds = assign_folds(bags.labels, bags.groups, bags.classes, None)
    trained = train_mil(bags, folds, None, MilRecipe(schedule=MilSchedule(steps=steps)), runs, device="cpu")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, trained.out_of_fold.scores["auroc"], peak / 1e9


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    count, steps = int(sys.argv[1]) if sys.argv[1:] else 500, int(sys.argv[2]) if sys.argv[2:] else None
    with tempfile.TemporaryDirectory() as folder:
        # A child inherits its parent's peak memory, so the parent builds nothing.
        stores, peaks = in_fresh_process(write_stores, Path(folder), count), []
        for some in (stores[: count // 10], stores):
            seconds, auroc, peak = in_fresh_process(train, some, Path(folder) / "runs", steps)
            print(f"{len(some)} bags of {TILES:,} tiles: {seconds:.0f} s, AUROC {auroc:.3f}, {peak:.2f} GB", flush=True)
            peaks.append(peak)
    print(f"Ten times the bags: {peaks[1] / peaks[0]:.2f}× the memory")
