"""What whole cells add to measuring nuclei, and what both cost beside segmenting, in CPU time on a mosaic of real IHC.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/whole_cells.py
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import napari_pluto as pluto
from napari_pluto.analysis.score.measure import measure_nuclei
from napari_pluto.analysis.stains.estimate import estimated_stains
from napari_pluto.storage.nuclei.columns import features_folder
from napari_pluto.storage.nuclei.stored_cells import StoredCells

MPP, FIELDS_A_SIDE = 0.25, 6


def timed(action):
    start = time.process_time()
    action()
    return time.process_time() - start


def main(folder):
    paths = sorted(Path(os.environ["PLUTO_DATA"]).glob("ihc/bcdata/valid/images/*"))
    fields = [np.array(Image.open(path)) for path in paths]
    places = np.arange(FIELDS_A_SIDE**2).reshape(FIELDS_A_SIDE, -1) % len(fields)
    pixels = np.vstack([np.hstack([fields[at] for at in row]) for row in places])
    tifffile.imwrite(folder / "a.tif", pixels, tile=(256, 256), compression="jpeg")
    slide, mm2 = pluto.open_slide(folder / "a.tif", MPP), pixels[..., 0].size * (MPP / 1000) ** 2
    pluto.segment(pluto.open_slide(paths[0], MPP), out=folder / "warm")
    seconds = {"Segmenting": timed(lambda: pluto.segment(slide, out=folder))}
    found, store = pluto.segment(slide, out=folder), pluto.open_project(folder).store(slide)
    estimated_stains(store)

    def measured(expansion_um):
        shutil.rmtree(features_folder(found.source), ignore_errors=True)
        return timed(lambda: measure_nuclei(store, found.source, expansion_um=expansion_um))

    nuclei, both = np.min([(measured(None), measured(5)) for _ in range(3)], axis=0)
    cells = StoredCells(found.source, 5)
    seconds |= {"Measuring nuclei, with reading": nuclei, "Whole cells and the stained area": both - nuclei}
    seconds["Outlines of cells, for an export"] = timed(lambda: [cells.outlines(each) for each in found.batches()])
    print(f"{mm2:.2f} mm², with {len(found) / mm2:,.0f} nuclei a mm²")
    for name, each in seconds.items():
        print(f"{name}: {each / mm2:.2f} s a mm², {each / seconds['Segmenting']:.1%} of segmenting")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
