"""How time and memory grow with ten times the tissue, on a slide of 200,000 px a side. Each job has a fresh process.

`score` is given IHC, so that it measures whole cells too.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/scaling.py [MM2] [segment|score]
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


def run(slide: Path, job: str) -> tuple[float, float, int, float]:
    """Seconds in all, core-seconds, the nuclei, and peak gigabytes."""
    began = time.perf_counter()
    result = getattr(pluto, job)(slide, out=slide.parent)
    result.export(slide.with_suffix(".geojson"))
    nuclei = result.segmentation if job == "score" else result
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, time.process_time(), len(nuclei), peak / 1e9


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    small, runs = float(sys.argv[1]) if sys.argv[1:] else 4.0, []
    job = sys.argv[2] if sys.argv[2:] else "segment"
    for mm2 in (small, 10 * small):
        with tempfile.TemporaryDirectory() as folder:
            # A child inherits its parent's peak memory, so the parent builds nothing.
            slide = in_fresh_process(build_slide, Path(folder) / "slide.tif", 200_000, 0.25, mm2, job == "score")
            runs.append(in_fresh_process(run, slide, job))
        print("{:g} mm²: {:.0f} s in all, {:.0f} core-seconds, {:,} nuclei, {:.2f} GB".format(mm2, *runs[-1]))
    whole, cores, _, memory = (large / small for small, large in zip(*runs, strict=True))
    print(f"Ten times the tissue: {whole:.1f}× the time ({cores:.1f}× the core-seconds), {memory:.2f}× the memory")
