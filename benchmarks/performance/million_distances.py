"""Compartments and distances of a million nuclei, on a made map whose borders are as long as real tumour's.

.venv/bin/python benchmarks/performance/million_distances.py [SIDE]

SIDE is the slide's width in pixels, such as 200000. The nuclei and the tissue stay as they are, in one corner.
"""

import resource
import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import shapely
from million_scores import MPP, SIDE, timed
from scipy import ndimage

from napari_pluto.analysis.score.areas import Area
from napari_pluto.analysis.score.counts import Scorer
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.score.spatial.borders import border_of_label
from napari_pluto.analysis.score.spatial.placing import place
from napari_pluto.progress import SILENT
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.maps.store import SIDE as TILE
from napari_pluto.storage.maps.store import MapGrid, MapRecord
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.storage.nuclei.measurements import ABSORBANCE
from napari_pluto.storage.nuclei.score_settings import ScoreSettings
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.table import NucleusTable

COUNT, SQUARE, CLASSES = 1_000_000, 16, ("background", "epithelium", "stroma", "lymphocyte-rich")
TISSUE = shapely.box(0, 0, SIDE, SIDE).segmentize(100)


def made_map(folder: Path, side: int) -> TissueMap:
    size = {"width": side, "height": side, "rows": -(-side // SQUARE), "columns": -(-side // SQUARE)}
    grid = MapGrid(**size, mpp=MPP, square=SQUARE, network="0" * 12, classes=CLASSES)
    found = TissueMap(folder, MapRecord(head_name="made", head_sha256="", grid=grid, classes=CLASSES), TISSUE)
    return with_nests(found, SIDE // SQUARE // TILE)


def with_nests(found: TissueMap, across: int) -> TissueMap:
    """Write a square of tiles with nests of about 100 µm. The last third has none, so many cells are far off."""
    random, numbers = np.random.default_rng(0), np.array([found.grid.classes.index(name) for name in CLASSES[1:]])
    for tile in product(range(across), repeat=2):
        noise = ndimage.zoom(random.random((3, 16, 16), np.float32), (1, 16, 16), order=1)
        noise[0] *= tile[0] < across * 2 / 3
        chances = np.arange(len(found.grid.classes))[:, None, None] == numbers[noise.argmax(axis=0)]
        found.stored_tiles.write(tile, 255 * chances.astype(np.uint8), np.zeros((1, 1, 1), np.int8))
    return found


def made_table(side: int) -> NucleusTable:
    """Tile by tile, as a slide's nuclei are stored."""
    random, ids = np.random.default_rng(0), np.arange(COUNT)
    x, y = random.uniform(0, SIDE, (2, COUNT))
    order, types = np.lexsort((x // 1920, y // 1920)), (ids % 3).astype(np.int16)
    stored = {"area_um2": 80 * random.random(COUNT, np.float32), ABSORBANCE: random.random((COUNT, 3), np.float32)}
    names = "tumour", "lymphocyte", "stromal"
    return NucleusTable(side, side, MPP, ids, ids, x[order], y[order], stored, types, names, types, names)


def main(folder: Path, side: int) -> None:
    tissue_map, table = made_map(folder, side), made_table(side)
    scorer = Scorer(table, [Area("tissue", TISSUE, TISSUE.area * (MPP / 1000) ** 2)])
    hole = NamedRegion(shapely.Point(SIDE / 2, SIDE / 2).buffer(SIDE / 4), "Ignore*")
    places = timed("Compartments", lambda: place(scorer, [], [hole], tissue_map, SILENT))
    scoring = Scoring(None, Scorer(table, places.areas), Stains(), ScoreSettings(staining="nuclear"), None, places)
    timed("Distances to epithelium", scoring.distances)
    print(f"Peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")
    timed("Distances to a region", lambda: scoring.distances("regions:Ignore"))
    timed("Distances to lymphocytes", lambda: scoring.distances("cells:lymphocyte"))

    def change(**fields: object) -> object:
        nonlocal scoring
        scoring = replace(scoring, settings=scoring.settings.model_copy(update=fields))
        return scoring.scores, scoring.compartments, scoring.compositions, scoring.bands

    change()
    timed("Every score, with a new distance", lambda: change(within_um=50))
    timed("With a new threshold", lambda: change(thresholds=(0.25, 0.4, 0.6)))
    timed("With a new filter on size", lambda: change(filters={"area_um2": (10, None)}))
    border_mm = len(border_of_label(tissue_map, 1, SILENT).middles) * SQUARE * MPP / 1000
    print(f"{COUNT:,} nuclei on {scorer.sizes_mm2[0]:.0f} mm², with {border_mm:,.0f} mm of border")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else SIDE)
