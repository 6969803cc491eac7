"""How well a MIL heatmap ranks tumour tiles, on slide files that are assembled from PatchCamelyon test tiles.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/mil_heatmap.py [shipped] [trained]

`shipped` is `lymph-node-mil`. `trained` is a head that `train mil` makes, with its default settings, from slides of
training tiles and their slide labels alone.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from sklearn.metrics import roc_auc_score

import napari_pluto as pluto

PCAM = Path(os.environ["PLUTO_DATA"]) / "tiles" / "pcam"
TILE, MPP, SIDE = 96, 0.97, 6
SHARES = (0.1, 0.25, 0.5)


def assemble(folder: Path, split: str, shares: list[float]) -> dict[Path, np.ndarray]:
    """A slide for each share of tumour, with no tile used twice, and where its tumour is: (rows, columns)."""
    random, slides = np.random.default_rng(0), {}
    pools = [iter(random.permutation(sorted((PCAM / split / name).glob("*.jpg")))) for name in ("normal", "tumour")]
    for number, share in enumerate(shares):
        is_tumour = random.permutation(np.arange(SIDE**2) < round(share * SIDE**2)).reshape(SIDE, SIDE)
        rows = [np.hstack([np.asarray(Image.open(next(pools[int(each)]))) for each in row]) for row in is_tumour]
        path = folder / f"{split}-{number}.tif"
        tifffile.imwrite(path, np.vstack(rows), tile=(256, 256), resolution=(10_000 / MPP,) * 2, resolutionunit=3)
        slides[path] = is_tumour
    return slides


def train(folder: Path) -> Path:
    slides, table, head = (
        assemble(folder, "train", [0, 0, 0, *SHARES] * 10),
        folder / "labels.csv",
        folder / "mil.safetensors",
    )
    lines = (f"{path.name},{'tumour' if is_tumour.any() else 'normal'}\n" for path, is_tumour in slides.items())
    table.write_text("slide,label\n" + "".join(lines))
    options = ("--out", head, "--embeddings", folder, "--tile-size", TILE, "--tile-mpp", MPP)
    subprocess.run([sys.executable, "-m", "napari_pluto", "train", "mil", table, *map(str, options)], check=True)
    return head


def score(head: str | Path, slides: dict[Path, np.ndarray], out: Path) -> str:
    """A picture's label is about its centre, so it is given the heatmap's value there."""
    truths, values = [], []
    for path, is_tumour in slides.items():
        scores = pluto.classify(path, head, out=out).scores
        centres = (np.arange(SIDE) + 0.5) * TILE
        gaps = np.abs(np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 1, 2) - scores.tiles.centres).max(2)
        # What was taken for glass contributes nothing.
        is_scored = gaps.min(axis=1) <= scores.tiles.stride / 2
        values.append(is_scored * scores.values[gaps.argmin(axis=1), scores.classes.index("tumour")])
        truths.append(is_tumour.ravel())
    pooled, each = roc_auc_score(np.ravel(truths), np.ravel(values)), [*map(roc_auc_score, truths, values)]
    return f"AUROC {np.mean(each):.3f} within a slide, and {pooled:.3f} over all {np.size(truths)} tiles"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for route in sys.argv[1:] or ("shipped", "trained"):
            # The shipped head strides by a third of a tile, so a slide costs it nine times as much.
            head, repeats = ("lymph-node-mil", 2) if route == "shipped" else (train(folder), 6)
            print(f"{route}: {score(head, assemble(folder, 'test', [*SHARES] * repeats), folder)}", flush=True)
