"""How well and how quickly the smart outline finds labelled glands or nuclei, on a seeded sample.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/smart_outline.py [glands|nuclei] [train]

Each image is one view. A loose box has each side moved out by up to a tenth of its size. Each click is in the middle of
the largest error that is left.
"""

import os
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

import napari_pluto as pluto
from napari_pluto.analysis.outline.smart import SmartOutline
from napari_pluto.slide.opening import array_slide

DATA = Path(os.environ["PLUTO_DATA"])
SETS = {"glands": ("glands/glas", 20, 120, None), "nuclei": ("nuclei/consep", 5, 60, 400)}
"""The folder, how many images and objects are drawn, and the side that the images are cropped to."""
CLICKS = 2


def sample(folder: Path, split: str, images: int, objects: int, side: int | None):
    """Yield each chosen image's pixels, with the masks of its chosen objects."""
    random, paths = np.random.default_rng(0), sorted(folder.glob(f"{split}*/images/*"))
    paths = [paths[index] for index in random.permutation(len(paths))[:images]]
    labels = [np.array(Image.open(path.parents[1] / "instances" / f"{path.stem}.png"))[:side, :side] for path in paths]
    found = [(index, number) for index, each in enumerate(labels) for number in np.unique(each[each > 0])]
    chosen = random.permutation(found)[:objects]
    for index, path in enumerate(paths):
        if len(numbers := chosen[chosen[:, 0] == index, 1]):
            pixels = np.array(Image.open(path).convert("RGB").crop((0, 0, *labels[index].shape[::-1])))
            yield pixels, [labels[index] == number for number in numbers]


def main(kind: str = "glands", split: str = "test") -> None:
    (folder, *sizes), random = SETS[kind], np.random.default_rng(0)
    scores, seconds = defaultdict(list), defaultdict(list)
    for pixels, masks in sample(DATA / folder, split, *sizes):
        slide = array_slide(pixels, 0.5, kind)
        view, (y, x) = pluto.Box(0, 0, slide.width, slide.height), np.indices(pixels.shape[:2]) + 0.5
        start = time.process_time()
        SmartOutline(window=view, device="cpu").outline(slide)
        seconds["Encoding a view"].append(time.process_time() - start)

        for mask in masks:
            rows, columns = np.nonzero(mask)
            tight = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
            loose = tight + np.ptp(tight, axis=0) * random.uniform(0, 0.1, (2, 2)) * [[-1], [1]]
            inside, outside = [], []
            steps = [("Box", tight), ("Loose box", loose), *((f"and click {n + 1}", loose) for n in range(CLICKS))]
            for name, box in steps:
                start = time.process_time()
                outline = pluto.outline(slide, box.ravel(), inside, outside, view=view, device="cpu")
                seconds["A prompt"].append(time.process_time() - start)
                shapely.prepare(outline)
                found = shapely.contains_xy(outline, x, y)
                scores[name].append((found & mask).sum() / (found | mask).sum())
                if box is loose:
                    depth = ndimage.distance_transform_edt(np.pad(found != mask, 1))[1:-1, 1:-1]
                    worst = np.unravel_index(depth.argmax(), depth.shape)
                    (inside if mask[worst] else outside).append((x[worst], y[worst]))

    print(f"{len(scores['Box'])} {kind} in {len(seconds['Encoding a view'])} images of {folder}, {split}")
    for name, values in scores.items():
        low, median, high = np.percentile(values, [25, 50, 75])
        print(f"{name:16} median IoU {median:.3f}, quartiles {low:.3f} and {high:.3f}")
    for name, values in seconds.items():
        print(f"{name:16} median {np.median(values):.2f} s of CPU, 90% within {np.percentile(values, 90):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
