"""How a nuclei head holds up on other stains and on another tile grid. Uses validation images only.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/nuclei_robustness.py [HEAD]
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from scipy.spatial import KDTree

from napari_pluto import Box, open_slide
from napari_pluto.analysis.segment.plan import TILE_SIDE
from napari_pluto.analysis.segment.tiles import warm_segmenter
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.tables import read_table
from pluto_training.common.datasets import Sample, image_files, read_pixels, read_samples
from pluto_training.common.stains import to_density, to_pixels
from pluto_training.instances.scoring.evaluate import evaluate, found_polygons

DATA = Path(os.environ["PLUTO_DATA"])


def polygons_of(segmenter: Segmenter, pixels: np.ndarray, mpp: float) -> np.ndarray:
    blank = np.zeros(pixels.shape[:2], np.int32)
    return found_polygons(segmenter, Sample("image", mpp, pixels, blank, blank == 0))


def stain_strength(segmenter: Segmenter) -> None:
    samples = [sample for sample in read_samples(DATA / "nuclei/tnbc/train", 0.25) if sample.name.startswith("05_")]
    for factor in (0.4, 1, 3):
        stained = [replace(sample, pixels=to_pixels(factor * to_density(sample.pixels))) for sample in samples]
        print(f"TNBC validation at {factor}× the optical density: PQ {evaluate(segmenter, stained)['pq']:.3f}")


def point_recall(segmenter: Segmenter, folder: str, mpp: float) -> None:
    """A point is found if an outline is within 1 µm of it, and no other point took that outline."""
    found: dict[str, list[bool]] = {}
    for image in image_files(DATA / folder):
        rows = read_table(DATA / folder / "points" / f"{image.stem}.csv", ("x", "y", "class"))
        tree, taken = shapely.STRtree(polygons_of(segmenter, read_pixels(image), mpp)), set()
        for row in rows:
            point = shapely.Point(row.number("x") + 0.5, row.number("y") + 0.5)
            nearest = set(tree.query_nearest(point, max_distance=1 / mpp, all_matches=False))
            found.setdefault(row.cells["class"], []).append(bool(nearest - taken))
            taken |= nearest
    print(f"{folder} recall: " + ", ".join(f"{name} {np.mean(hits):.3f}" for name, hits in found.items()))


def shifted_grid(segmenter: Segmenter, shift: tuple[int, int] = (203, 117)) -> None:
    slide = open_slide(DATA / "slides/CMU-1-Small-Region.svs")
    pixels = slide.read_resized(Box(0, 0, slide.width, slide.height), slide.width, slide.height)
    first, second = (
        shapely.get_coordinates(shapely.centroid(polygons_of(segmenter, pixels[y:, x:], 0.5))) + np.array([x, y])
        for x, y in ((0, 0), shift)
    )
    first = first[(first > np.add(shift, 10)).all(axis=1)]
    kept = KDTree(second).query(first)[0] <= 3
    on_seam = ((first + 8) % TILE_SIDE < 16).any(axis=1)
    print(f"Grid shifted by {shift}: {kept.mean():.3f} of {len(first)} kept; on seams {kept[on_seam].mean():.3f}")


if __name__ == "__main__":
    head = warm_segmenter(find_head(sys.argv[1] if len(sys.argv) > 1 else "nuclei"), "auto")
    stain_strength(head)
    point_recall(head, "ihc/bcdata/valid", 0.25)
    point_recall(head, "ihc/shidc/valid", 0.2)
    point_recall(head, "cell-types/brca-m2c/val", 0.5)
    shifted_grid(head)
