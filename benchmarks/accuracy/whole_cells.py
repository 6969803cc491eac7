"""Densities, completeness and the chosen staining on generated cells; and the staining that real pictures are given.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/whole_cells.py [generated] [real]
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import shapely

import napari_pluto as pluto
from napari_pluto.slide.samples import ihc_sample

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
from made.cells import cells_slide, scattered_nuclei

DENSITIES = (0, 0.25, 0.5, 0.8, 0.5)
STAINS = {
    "nuclear": {"nucleus": DENSITIES},
    "cytoplasmic": {"cytoplasm": DENSITIES},
    "membranous": {"membrane": DENSITIES, "completeness": (1, 1, 0.5, 0.75, 0.3, 1, 1)},
}
PICTURES = {
    # The mpp, the nuclei's spacing and radius, and how they are drawn.
    "plain": (0.5, 22, 4, {}),
    "small, close": (0.25, 12, 2.5, {"out_um": 3}),
    "large, 5 µm out": (0.5, 32, 7, {"out_um": 5.5}),
    "hugging": (0.25, 14, 4, {"out_um": 1}),
    "touching": (0.25, 14, 4, {"out_um": 5}),
    "noise": (0.5, 22, 4, {"noise": 6}),
    "JPEG": (0.5, 22, 4, {"noise": 3, "jpeg": 80}),
    "wide, JPEG": (0.5, 22, 4, {"noise": 3, "jpeg": 75, "out_um": 5, "width_um": 2}),
}
COLUMNS = {"nucleus": "dab_od", "cytoplasm": "cytoplasm_dab_od", "membrane": "membrane_dab_od"}


def generated(folder):
    print("Errors: mean and largest")
    for number, (name, (mpp, step, radius, drawing)) in enumerate(PICTURES.items()):
        nuclei = scattered_nuclei(6, 6, step, radius, mpp, seed=100 + number)
        for staining, stains in STAINS.items():
            if (name, staining) == ("hugging", "cytoplasmic"):
                continue
            slide = cells_slide(folder / f"{number}-{staining}.png", nuclei, mpp, folder, **stains, **drawing)
            scoring = pluto.score(slide, types=None, map=None, keeps_artefacts=True, out=folder)
            rows = shapely.STRtree(nuclei).nearest(shapely.points(scoring.table.x, scoring.table.y))
            part = next(iter(stains))
            truths = {COLUMNS[part]: np.resize(DENSITIES, len(nuclei))}
            if part == "membrane":
                truths["membrane_completeness"] = np.resize(stains["completeness"], len(nuclei)) * (
                    truths[COLUMNS[part]] > 0
                )
            errors = {column: np.abs(scoring.values(column) - truth[rows]) for column, truth in truths.items()}
            words = "; ".join(f"{column} {each.mean():.3f}, {each.max():.3f}" for column, each in errors.items())
            print(f"{name}, {staining}: found {scoring.staining}; {words}", flush=True)


def real(folder):
    data = Path(os.environ["PLUTO_DATA"], "ihc")
    sets = {"bcdata/valid": 0.25, "bcdata/test": 0.25, "shidc/valid": 0.2}
    slides = {
        name: [pluto.open_slide(path, mpp) for path in sorted(data.glob(f"{name}/images/*"))]
        for name, mpp in sets.items()
    }
    for name, pictures in (slides | {"scikit-image": [ihc_sample()]}).items():
        print(
            name,
            dict(Counter(pluto.score(each, types=None, map=None, out=folder).staining for each in pictures)),
            flush=True,
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["generated", "real"]:
        with tempfile.TemporaryDirectory() as folder:
            {"generated": generated, "real": real}[part](Path(folder))
