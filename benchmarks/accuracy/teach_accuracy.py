"""How well a few strokes teach tumour from the rest, on the BCSS breast regions.

The strokes are placed at random within the masks, and the map is scored on the tiles that no stroke touched.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/teach_accuracy.py [FOLDER_TO_KEEP_EMBEDDINGS]
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from napari_pluto.analysis.embed.api import embed
from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.analysis.teach.examples import Drawing, TaughtClass, TrainingExamples
from napari_pluto.analysis.teach.fit import teach, tiles_under
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.starting_weights import REPOSITORY
from napari_pluto.slide.opening import open_slide

_MPP, _STROKE_UM, _TRIALS = 0.25, 100, 20
_PURE = 0.9
_SETTINGS = EmbeddingSettings(backbone=REPOSITORY, tile_size=112)
"""The default backbone was pretrained on BCSS. At 224 px, a region has only about 50 tiles."""
_CLASSES = (TaughtClass(name="other", colour="#0072b2"), TaughtClass(name="tumour", colour="#e69f00"))


def random_stroke(mask: np.ndarray, owner: int, random: np.random.Generator) -> Drawing:
    """A straight one that lies wholly in its class."""
    size = mask.shape[::-1]
    while True:
        start, angle = random.uniform(0, size), random.uniform(0, 2 * np.pi)
        points = np.linspace(start, start + _STROKE_UM / _MPP * np.array([np.cos(angle), np.sin(angle)]), 50)
        if ((points >= 0) & (points < size)).all() and (mask[tuple(points.astype(int).T[::-1])] == owner).all():
            return Drawing(owner=owner, kind="stroke", points=tuple(map(tuple, points[[0, -1]].tolist())))


def score(features: FeatureCache, mask: np.ndarray, shares: np.ndarray, strokes: int, seed: int) -> list[float]:
    """Balanced accuracy on all the tiles, each of the class that fills most of it, and on the pure ones alone."""
    random = np.random.default_rng(seed)
    drawings = tuple(random_stroke(mask, owner, random) for _ in range(strokes) for owner in (0, 1))
    winners = teach(features, TrainingExamples(classes=_CLASSES, drawings=drawings)).winners
    if winners is None:  # Both classes' strokes fell on the same tiles.
        return [0.5, 0.5]
    is_right, is_left = winners == (shares > 0.5), np.ones(len(shares), bool)
    for drawing in drawings:
        is_left[tiles_under(features.raster, drawing)] = False
    groups = ((shares <= 0.5, shares > 0.5), (shares <= 1 - _PURE, shares >= _PURE))
    return [np.mean([is_right[is_left & each].mean() for each in classes]) for classes in groups]


def measure(out: Path, path: Path) -> None:
    mask = np.asarray(Image.open(path.parent.parent / "masks" / f"{path.stem}.png")) > 0
    features = FeatureCache(embed(open_slide(path, _MPP), _SETTINGS, out=out, tissue_only=False))
    side = round(features.tiles.side)
    shares = np.array([mask[y : y + side, x : x + side].mean() for x, y in features.tiles.corners.astype(int)])
    print(f"{path.stem}: {len(shares)} tiles, {np.mean(np.maximum(shares, 1 - shares) >= _PURE):.0%} pure")
    for strokes in (1, 3, 5):
        every, pure = np.nanmean([score(features, mask, shares, strokes, seed) for seed in range(_TRIALS)], axis=0)
        print(f"  {strokes} a class: balanced accuracy {every:.2f} on all tiles, {pure:.2f} on pure ones")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for path in sorted((Path(os.environ["PLUTO_DATA"]) / "regions" / "bcss" / "images").iterdir()):
            measure(Path(sys.argv[1] if sys.argv[1:] else folder), path)
