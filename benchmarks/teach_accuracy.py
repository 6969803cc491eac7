"""How well a few strokes teach tumour from the rest, on the BCSS breast regions.

The strokes are placed at random within the masks, and the map is scored on the tiles that no stroke touched.

PLUTO_DATA=... .venv/bin/python benchmarks/teach_accuracy.py [FOLDER_TO_KEEP_EMBEDDINGS]
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

from napari_pluto.inference.embed import embed
from napari_pluto.inference.explore_features import Features
from napari_pluto.inference.teach import teach, tiles_under
from napari_pluto.inference.teach_lesson import Drawing, Lesson, TaughtClass
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.slide.opening import open_slide

_MPP, _STROKE_UM, _TRIALS = 0.25, 100, 20
_CLASSES = (TaughtClass(name="other", colour="#0072b2"), TaughtClass(name="tumour", colour="#e69f00"))


def random_stroke(mask: np.ndarray, owner: int, random: np.random.Generator) -> Drawing:
    """A straight one that lies wholly in its class."""
    size = mask.shape[::-1]
    while True:
        start, angle = random.uniform(0, size), random.uniform(0, 2 * np.pi)
        points = np.linspace(start, start + _STROKE_UM / _MPP * np.array([np.cos(angle), np.sin(angle)]), 50)
        if ((points >= 0) & (points < size)).all() and (mask[tuple(points.astype(int).T[::-1])] == owner).all():
            return Drawing(owner=owner, kind="stroke", points=tuple(map(tuple, points[[0, -1]].tolist())))


def score(features: Features, mask: np.ndarray, strokes: int, seed: int) -> float:
    """Balanced accuracy. A tile is tumour if most of it is."""
    random, side = np.random.default_rng(seed), round(features.tiles.side)
    truth = np.array([mask[y : y + side, x : x + side].mean() > 0.5 for x, y in features.tiles.corners.astype(int)])
    drawings = tuple(random_stroke(mask, owner, random) for _ in range(strokes) for owner in (0, 1))
    winners = teach(features, Lesson(classes=_CLASSES, drawings=drawings)).winners
    if winners is None:  # Both classes' strokes fell on the same tiles.
        return 0.5
    touched = np.concatenate([tiles_under(features.raster, drawing) for drawing in drawings])
    return balanced_accuracy_score(np.delete(truth, touched), np.delete(winners, touched) == 1)


def measure(out: Path, tile_size: int) -> None:
    for path in sorted((Path(os.environ["PLUTO_DATA"]) / "regions" / "bcss" / "images").iterdir()):
        mask = np.asarray(Image.open(path.parent.parent / "masks" / f"{path.stem}.png")) > 0
        settings = EmbeddingSettings(tile_size=tile_size)
        features = Features(embed(open_slide(path, _MPP), settings, out=out, tissue_only=False))
        means = {count: np.mean([score(features, mask, count, seed) for seed in range(_TRIALS)]) for count in (1, 3, 5)}
        scores = ", ".join(f"{count} a class {mean:.2f}" for count, mean in means.items())
        print(f"{path.stem}, {len(features.tiles)} tiles of {tile_size} px. Balanced accuracy by strokes: {scores}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for tile_size in (224, 112):
            measure(Path(sys.argv[1] if sys.argv[1:] else folder), tile_size)
