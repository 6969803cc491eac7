"""What looking for artefacts adds to a slide's first score, in CPU time, and its peak memory on two sizes of slide.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/artefact_cost.py
"""

import os
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

import napari_pluto as pluto
from napari_pluto.analysis.artefacts.finding import detect_artefacts, tile_codes, tiles_over
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.geometry import Box
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide
from napari_pluto.slide.slide import Level

CMU = Path(os.environ["PLUTO_DATA"]) / "slides" / "CMU-1-Small-Region.svs"


def print_time(out: str) -> None:
    store = store_for(slide := pluto.open_slide(CMU), out)
    Score(device="cpu").warm_up()
    start = time.process_time()
    detect_artefacts(store, shapely.box(0, 0, slide.width, slide.height))
    middle = time.process_time()
    pluto.score(slide, out=out, types=None, device="cpu")
    looking, scoring = middle - start, time.process_time() - middle
    print(f"Looking: {looking:.2f} s, or {looking / scoring:.1%} of a score without types ({scoring:.1f} s)")


def print_memory(side: int) -> None:
    """The slide repeats one field, so that its pixels take no memory."""
    field = pluto.open_slide(CMU).read(Box(700, 1600, 1500, 2400), 1)
    level = Level(
        side, side, lambda rows, columns: field.take(np.r_[rows], 0, mode="wrap").take(np.r_[columns], 1, mode="wrap")
    )
    slide = replace(array_slide(field, 1, "large"), levels=(level,))
    tracemalloc.start()
    for _ in tile_codes(slide, tiles_over(slide, shapely.box(0, 0, side, side))):
        pass
    print(f"{(side / 1000) ** 2:.0f} mm²: a peak of {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_time(folder)
    for microns in (6000, 12_000):
        print_memory(microns)
