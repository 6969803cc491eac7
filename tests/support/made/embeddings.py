"""An encoder whose answer shows which pixels it was given, small heads, and other tools' feature files."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import h5py
import numpy as np

from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.heads.additive_mil import weight_shapes
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, save_classifier

SMALL = EmbeddingSettings(tile_size=16)


class PixelEncoder:
    """A tile's embedding is its pixels."""

    batch = 5

    def __init__(self):
        self.sizes = []

    def embed(self, pixels, check):
        check()
        self.sizes.append(len(pixels))
        return pixels.reshape(len(pixels), -1).astype(np.float32)

    @contextmanager
    def lanes(self, most):
        with ThreadPoolExecutor(2) as pool:
            yield SimpleNamespace(pool=pool, count=2)


def write_head(path, kind, settings=SMALL, width=768, extra=None, **card):
    random, classes = np.random.default_rng(0), card.pop("classes", ("normal", "tumour"))
    shapes = weight_shapes(width, 8, 2) if kind == "mil" else {"weight": (2, width), "bias": (2,)}
    weights = {name: random.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    if kind == "mil":
        weights["scale"] = np.full(width, 255, np.float32)
    card.setdefault("backbone_identity", backbone_identity(SMALL.backbone))
    head = Classifier(ClassifierCard(kind=kind, classes=classes, embedding=settings, **card), weights | (extra or {}))
    save_classifier(path, head)
    return head


def write_features(path, coords, width=12, encoder=None, **attributes):
    """With a chunk a row, as CLAM and TRIDENT write them."""
    features = np.random.default_rng(len(coords)).normal(size=(len(coords), width)).astype(np.float32)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("coords", data=np.array(coords)).attrs.update(attributes)
        file.create_dataset("features", data=features, chunks=(1, width), maxshape=(None, width))
        if encoder:
            file["features"].attrs["encoder"] = encoder
    return features
