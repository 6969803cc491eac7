"""Whether the same pixels have the same nuclei as a picture and inside a slide of 41 megapixels.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/picture_or_slide.py [HEAD]
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import shapely
import tifffile

import napari_pluto as pluto
from pluto_training.common.datasets import image_files, read_pixels

SIDE, STEP = 6400, 1531
"""The step is a prime, so that each field meets the grid of patches in another way."""


def centres(pixels: np.ndarray, mpp: float, head: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(path := Path(folder, "a.tif"), pixels, tile=(256, 256))
        return shapely.centroid(pluto.segment(pluto.open_slide(path, mpp), head, out=Path(folder, "out")).polygons())


def compare(folder: Path, mpp: float, head: str) -> None:
    fields = [read_pixels(image) for image in image_files(folder)]
    slide, boxes = np.empty((SIDE, SIDE, 3), np.uint8), []
    slide[:] = np.percentile(np.concatenate([field[::8, ::8].reshape(-1, 3) for field in fields]), 95, axis=0)
    for number, field in enumerate(fields):
        top, left = 101 + STEP * np.array(divmod(number, 4))
        slide[top : top + field.shape[0], left : left + field.shape[1]] = field
        boxes.append(shapely.box(left, top, left + field.shape[1], top + field.shape[0]))
    found = centres(slide, mpp, head)
    inside = np.array([shapely.intersects(found, box).sum() for box in boxes])
    alone = np.array([len(centres(field, mpp, head)) for field in fields])
    print(f"{folder.parent.name}: {alone.sum():,} nuclei as pictures, and {len(found):,} in the slide")
    print("Each field: " + ", ".join(f"{first} and {second}" for first, second in zip(alone, inside, strict=True)))


if __name__ == "__main__":
    for name, resolution in (("bcdata", 0.25), ("shidc", 0.2)):
        compare(Path(os.environ["PLUTO_DATA"], "ihc", name, "valid"), resolution, (*sys.argv, "nuclei")[1])
