"""Pooled Dice of epithelium, from the polygons that `classify` exports, and the share of each type of nucleus
that lies in them. It scores the test splits, so choose no settings by it.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/tissue_map.py [--head HEAD] [--record] [PART_OF_A_NAME...]
"""

import argparse
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import napari_pluto as pluto
from napari_pluto.models.cards import find_head
from napari_pluto.models.maps.head_file import read_map_weights, write_map_weights
from napari_pluto.tables import read_table

DATA = Path(os.environ["PLUTO_DATA"])
MASKS = {
    "BCSS": ("regions/bcss", 0.25),
    "WSSS4LUAD test": ("regions/wsss4luad/test", 1.0),
    "EBHI-Seg test": ("regions/ebhi/test", 1.2),
}
POINTS = {
    "BCData test": ("ihc/bcdata/test", 0.25),
    "SHIDC": ("ihc/shidc/valid", 0.2),
    "BRCA-M2C validation": ("cell-types/brca-m2c/val", 0.5),
}
NORMAL_LUNG = 3
"""WSSS4LUAD's class that mixes epithelium and stroma. It is left out."""


def epithelium(image: Path, mpp: float, head: Path) -> shapely.Geometry:
    with tempfile.TemporaryDirectory() as out:
        pluto.classify(pluto.open_slide(image, mpp), head, out=out).export(path := Path(out) / "map.geojson")
        polygons = [each.geometry for each in pluto.read_annotations(path) if each.class_name == "epithelium"]
    shapely.prepare(shape := shapely.MultiPolygon(polygons))
    return shape


def mask_scores(folder: Path, mpp: float, head: Path) -> dict[str, float]:
    """Masks are sampled about every micron."""
    counts, step = np.zeros(4), max(1, int(1 / mpp))
    for image in sorted(folder.glob("images/*")):
        mask = np.asarray(Image.open(folder / "masks" / f"{image.stem}.png"))[::step, ::step]
        rows, columns = np.nonzero(mask != NORMAL_LUNG)
        said = shapely.contains_xy(epithelium(image, mpp, head), columns * step + 0.5, rows * step + 0.5)
        truth = mask[rows, columns] == 1
        counts += (said & truth).sum(), said.sum(), truth.sum(), len(truth)
    both, said, truth, pixels = counts
    return {
        "dice of epithelium": 2 * both / (said + truth),
        "mapped share": said / pixels,
        "true share": truth / pixels,
    }


def point_scores(folder: Path, mpp: float, head: Path) -> dict[str, float]:
    inside = defaultdict(list)
    for image in sorted(folder.glob("images/*")):
        shape = epithelium(image, mpp, head)
        for row in read_table(folder / "points" / f"{image.stem}.csv", ("x", "y", "class")):
            inside[row.cells["class"]].append(shapely.contains_xy(shape, row.number("x"), row.number("y")))
    return {f"{name} in epithelium": float(np.mean(each)) for name, each in sorted(inside.items())}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--head", default="tissue-map", type=find_head)
    parser.add_argument("--record", action="store_true", help="write the Dice into the head's card")
    given = parser.parse_args()
    weights = read_map_weights(given.head)
    recorded = dict(weights.card.scores)
    for name, (folder, mpp) in (MASKS | POINTS).items():
        if any(part.lower() in name.lower() for part in given.names):
            scores = (mask_scores if name in MASKS else point_scores)(DATA / folder, mpp, given.head)
            print(f"{name:16}", ", ".join(f"{what} {value:.3f}" for what, value in scores.items()), flush=True)
            if name in MASKS:
                recorded[name] = {"dice of epithelium": round(float(scores["dice of epithelium"]), 4)}
    if given.record:
        card = weights.card.model_copy(update={"scores": recorded})
        write_map_weights(given.head, card, weights.network, weights.taught)


if __name__ == "__main__":
    main()
