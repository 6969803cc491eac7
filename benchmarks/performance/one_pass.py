"""What `score`, with types, the map and all measurements, costs beside `segment`, on H&E and on IHC amid glass.

Each job starts from the slide's file and an empty project, with the models loaded.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/one_pass.py [MM2]
"""

import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from large_slides import build_slide

import napari_pluto as pluto

MPP, GLASS_PX = 0.25, 6000


def timed(job, slide: Path) -> np.ndarray:
    """Seconds and core-seconds."""
    with tempfile.TemporaryDirectory() as out:
        began = np.array([time.perf_counter(), time.process_time()])
        job(slide, out=out)
        return [time.perf_counter(), time.process_time()] - began


def main(folder: Path, mm2: float) -> None:
    side = round(1000 * math.sqrt(mm2) / MPP) + GLASS_PX
    timed(pluto.score, build_slide(folder / "warm.tif", 1024, MPP, is_ihc=True))
    for stain in ("H&E", "IHC"):
        slide = build_slide(folder / f"{stain}.tif", side, MPP, mm2, stain == "IHC")
        pluto.open_slide(slide).identity()  # It is remembered, which would favour the second job.
        segment, score = (timed(job, slide) / mm2 for job in (pluto.segment, pluto.score))
        for unit, alone, whole in zip(("seconds", "core-seconds"), segment, score, strict=True):
            print(f"{stain}, {unit} a mm²: segment {alone:.2f}, score {whole:.2f}, which is {whole / alone:.2f}×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), float(sys.argv[1]) if sys.argv[1:] else 4.0)
