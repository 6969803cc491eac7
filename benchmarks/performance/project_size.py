"""How opening a project, and skipping its finished slides, grow with the number of slides."""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import ClassVar

import numpy as np
import tifffile

import napari_pluto as pluto
from napari_pluto.analysis.contract import Analysis


class Nothing(Analysis[None]):
    name: ClassVar[str] = "nothing"

    def run(self, store, progress):
        return None


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(folder, count):
    (slides := folder / "slides").mkdir(parents=True)
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 255, (64, 64, 3), np.uint8)
        tifffile.imwrite(slides / f"{number}.tif", pixels, tile=(64, 64))
    project = pluto.open_project(folder / "study")
    return {
        "add": seconds(lambda: project.add(slides, mpp=0.5)),
        "first run": seconds(lambda: project.run(Nothing())),
        "open and list": seconds(lambda: pluto.open_project(folder / "study").slide_rows()),
        "skip all": seconds(lambda: project.run(Nothing())),
    }


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PLUTO_HOME"] = f"{scratch}/home"
        few, many = measure(Path(scratch, "few"), count // 10), measure(Path(scratch, "many"), count)
    for step in many:
        print(f"{step}: {many[step]:.2f} s for {count:,} slides, {many[step] / few[step]:.1f} times that for a tenth")
