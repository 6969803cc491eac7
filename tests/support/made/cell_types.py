"""Typed nuclei that need no model, and small typed data sets."""

import numpy as np
import shapely
from PIL import Image
from skimage import draw

from made.results import made_store
from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import FEATURES, load_types_head
from napari_pluto.storage.nuclei.cell_types import StoredFeatures
from napari_pluto.storage.nuclei.columns import keys_of
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.store import StoredTile

SHIPPED_TYPES = ("tumour-or-epithelial", "lymphocyte", "stromal")
CENTRES = np.mgrid[20:400:30, 20:310:30].reshape(2, -1).T
GROUPS = np.arange(len(CENTRES)) % 4
"""The shipped head gives the first three its types. It takes the last for stromal, though it differs."""


def shipped_typing():
    return classifier_of(load_types_head(find_head("cell-types")), "cell-types")


def featured_store(folder, fingerprint="0" * 64):
    """In the folder of a slide of 400 × 320 px at 0.5 mpp."""
    store = made_store(folder, 400, 320, 0.5, fingerprint)
    objects = measure(shapely.buffer(shapely.points(CENTRES), 6), "nucleus", 0.5, 1)
    store.write((0, 0), StoredTile(objects, None))
    features = np.random.default_rng(0).normal(0, 8, (len(CENTRES), FEATURES))
    features[:, :3] = 100 * np.eye(3)[GROUPS.clip(max=2)] - 30
    features[GROUPS == 3, 10:30] += 50
    features[:, -2:] = -20  # Neither IHC nor brown.
    StoredFeatures(store, shipped_typing()).put((0, 0), keys_of(objects), features.astype(np.int8))
    return store


def write_typed_set(folder, count=4):
    """Both layouts' files, of small dark and large pale nuclei. `points/` is read while it is there."""
    random = np.random.default_rng(0)
    for name in ("images", "points", "instances", "classes"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        pixels = np.full((96, 96, 3), (235, 200, 220), np.uint8)
        instances, classes, lines = np.zeros((96, 96), np.uint16), np.zeros((96, 96), np.uint8), ["x,y,class"]
        centres = np.mgrid[14:96:23, 14:96:23].reshape(2, -1).T + random.integers(-2, 3, (16, 2))
        for at, ((x, y), kind) in enumerate(zip(centres, random.permutation(16) % 2, strict=True), start=1):
            disc = draw.disk((y, x), (5, 9)[kind], shape=(96, 96))
            pixels[disc], instances[disc], classes[disc] = ((50, 20, 100), (140, 90, 170))[kind], at, 1 + kind
            lines.append(f"{x},{y},{('small', 'tumour')[kind]}")
        for name, array in (("images", pixels), ("instances", instances), ("classes", classes)):
            Image.fromarray(array).save(folder / name / f"{number}.png")
        (folder / "points" / f"{number}.csv").write_text("\n".join(lines))
    return folder
