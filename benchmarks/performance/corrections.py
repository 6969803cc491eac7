"""Corrections on a slide with a million nuclei: what an edit costs, and importing and exporting in bulk.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/corrections.py [--help]

The nuclei are made up: outlines of 32 points, 2,500 to a tile. Each stage has its own process, and so its own peak.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from large_slides import build_slide
from million_nuclei import MPP, SIDE_PX, apart, peak_mb

from napari_pluto import export_dataset, open_corrections
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import open_slide
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.corrections.corrections import Addition
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.outlines import Polygons
from napari_pluto.storage.objects.store import Manifest, ObjectStore, StoredTile, store_in

TILE_PX, ACROSS = 1920, 50


def nuclei(count: int) -> Iterator[tuple[tuple[int, int], Polygons]]:
    side, angles = math.isqrt(count // ACROSS**2), np.linspace(0, 2 * np.pi, 32, endpoint=False)
    centres = (np.indices((ACROSS, ACROSS)).reshape(2, -1).T + 0.5) * TILE_PX / ACROSS
    rings = centres[:, None] + np.column_stack([14 * np.cos(angles), 11 * np.sin(angles)])
    for tile in np.ndindex(side, side):
        yield tile, shapely.polygons((rings + np.multiply(tile, TILE_PX)).round(2))


def segmented(path: Path, out: Path, count: int) -> ObjectStore:
    held = store_for(path, out)
    slide = {"slide_name": path.name, "slide_fingerprint": held.identity, "mpp": MPP}
    head = {"head_name": "made", "head_sha256": "0", "head_mpp": 0.5, "backbone": "none"}
    store = store_in(
        held.folder, Manifest(**slide, **head, width=SIDE_PX, height=SIDE_PX, tile_side=960, tile_margin=48)
    )
    for number, (tile, polygons) in enumerate(nuclei(count)):
        store.write(tile, StoredTile(measure(polygons, "nucleus", MPP, 1 + number * 100_000), None))
    return store


def edits(path: Path, out: Path, store: ObjectStore, count: int) -> str:
    corrections = open_corrections(open_slide(path, MPP), out=out)
    shown, random = CorrectedStore(store, corrections), np.random.default_rng(0)
    shown.at(0, 0)
    times = []
    for number in range(60):
        x, y = (random.integers(0, math.isqrt(count), 2) + 0.5) * TILE_PX / ACROSS
        marks = [time.perf_counter()]
        found = shown.at(x, y)
        marks.append(time.perf_counter())
        corrections.reclassify(found, "tumour") if number % 2 else corrections.delete(found)
        marks.append(time.perf_counter())
        for tile in shown.refresh():
            shown.summary(tile)
            shown.read_columns(tile)
        times.append(np.diff([*marks, time.perf_counter()]) * 1000)
    finding, saving, reading = np.median(times, axis=0)
    slowest = np.sum(times, axis=1).max()
    return f"find {finding:.0f} ms, save {saving:.0f} ms, read again {reading:.0f} ms; slowest in all {slowest:.0f} ms"


def import_all(path: Path, out: Path, count: int) -> str:
    corrections, began = open_corrections(open_slide(path, MPP), out=out), time.perf_counter()
    corrections.add_all(Addition(polygons) for _, polygons in nuclei(count))
    size_mb = corrections.path.stat().st_size / 1e6
    return f"{time.perf_counter() - began:.0f} s, peak {peak_mb():.0f} MB, file {size_mb:.0f} MB"


def export(path: Path, out: Path, side: int) -> str:
    slide = open_slide(path, MPP)
    open_corrections(slide, out=out).mark_reviewed(shapely.box(0, 0, side, side))
    began = time.perf_counter()
    exported = export_dataset("nuclei", out / "data", [slide], out=out)
    return f"{exported}, {time.perf_counter() - began:.1f} s, peak {peak_mb():.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nuclei", type=int, default=1_000_000)
    count = parser.parse_args().nuclei
    with tempfile.TemporaryDirectory() as scratch:
        out, path = Path(scratch), Path(scratch, "slide.tif")
        os.environ["PLUTO_HOME"] = scratch
        apart(build_slide, path, SIDE_PX)
        store = apart(segmented, path, out, count)
        print("An edit to a model's nuclei:", apart(edits, path, out, store, count), flush=True)
        print("Importing as many:", apart(import_all, path, out, count), flush=True)
        print("An edit to those:", apart(edits, path, out, store, count), flush=True)
        for side in (2048, 10_240, 10_240):
            print(f"Exporting {side:,} px square:", apart(export, path, out, side), flush=True)


if __name__ == "__main__":
    main()
