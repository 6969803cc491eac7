"""How time and memory grow with ten times the tissue, on a slide of 200,000 px a side. Each job has a fresh process.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/scaling.py [MM2]
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from large_slides import build_slide

import napari_pluto as pluto


def run(slide: Path) -> tuple[float, float, int, float]:
    """Seconds in all and on the tiles, the nuclei, and peak gigabytes."""
    began, ticks = time.perf_counter(), []
    nuclei = pluto.segment(slide, out=slide.parent, on_progress=lambda *_: ticks.append(time.perf_counter()))
    nuclei.export(slide.with_suffix(".geojson"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, ticks[-1] - ticks[0], len(nuclei), peak / 1e9


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    small, runs = float(sys.argv[1]) if sys.argv[1:] else 4.0, []
    for mm2 in (small, 10 * small):
        with tempfile.TemporaryDirectory() as folder:
            # A child inherits its parent's peak memory, so the parent builds nothing.
            slide = in_fresh_process(build_slide, Path(folder) / "slide.tif", 200_000, 0.25, mm2)
            runs.append(in_fresh_process(run, slide))
        print("{:g} mm²: {:.0f} s in all, {:.0f} s on tiles, {:,} nuclei, {:.2f} GB".format(mm2, *runs[-1]))
    whole, tiles, _, memory = (large / small for small, large in zip(*runs, strict=True))
    print(f"Ten times the tissue: {whole:.1f}× the time ({tiles:.1f}× on tiles alone), {memory:.2f}× the memory")
