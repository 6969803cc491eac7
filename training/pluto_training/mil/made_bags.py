"""Bags that are drawn from labelled tiles, and keep only their own labels."""

from pathlib import Path

import numpy as np

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import Progress
from pluto_training.mil.bags import ArrayBag, LabelledBags
from pluto_training.mil.recipe import MadeBags
from pluto_training.tiles.features import embed_pictures
from pluto_training.tiles.folders import read_tile_folder


def make_bags(
    data: Path, made: MadeBags, settings: EmbeddingSettings, seed: int, device: str, progress: Progress
) -> tuple[LabelledBags, LabelledBags, int]:
    """The training and the validation bags, and how many tiles the training bags are drawn from."""
    train = read_tile_folder(data / made.train, {}, progress=progress)
    if made.background not in train.classes:
        raise PlutoError(f"The recipe's background is '{made.background}'. Give one of: {', '.join(train.classes)}.")
    validation = read_tile_folder(data / made.validation, {}, train.classes, progress)
    if len(set(validation.labels)) < len(train.classes):
        raise PlutoError(f"{validation.path} lacks a class. Give it a folder for each of: {', '.join(train.classes)}.")
    sets = []
    for split, tiles in (("training", train), ("validation", validation)):
        features = embed_pictures(tiles.pictures, made.mpp, settings, device, progress)
        sets.append(draw_bags(f"{made.name} {split} bags", features, tiles.labels, tiles.classes, made, seed))
    return sets[0], sets[1], len(train.pictures)


def draw_bags(
    name: str, features: Floats, tile_labels: Labels, classes: tuple[str, ...], made: MadeBags, seed: int
) -> LabelledBags:
    random, background = np.random.default_rng(seed), classes.index(made.background)
    pools = [np.flatnonzero(tile_labels == number) for number in range(len(classes))]
    numbers = np.arange(max(made.count, len(classes)))
    labels, bags, names = numbers % len(classes), [], []
    for number, label in enumerate(labels):
        share = made.shares[number // len(classes) % len(made.shares)]
        own = 0 if label == background else max(1, round(share * made.size))
        rows = np.concatenate([random.choice(pools[label], own), random.choice(pools[background], made.size - own)])
        bags.append(ArrayBag(features, rows))
        names.append(f"bag {number + 1} ({own} of {made.size})")
    return LabelledBags(name, classes, names, bags, labels, numbers)
