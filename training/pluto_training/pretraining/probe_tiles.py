"""The labelled tiles of the probe. Free of torch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Labels, Mask, Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import SILENT, Progress
from pluto_training.common.probe import cut_folds
from pluto_training.pretraining.recipe import Probe
from pluto_training.tiles.folders import read_groups, read_tile_folder
from pluto_training.tiles.pictures import cut_tiles, picture_sizes

_LARGEST_SIDE = 224
_HELD_OUT_FOLDS = (0, 1)
"""Two of the five folds are held out."""


@dataclass(frozen=True)
class ProbeTiles:
    pixels: Pixels
    labels: Labels
    is_held_out: Mask


@dataclass(frozen=True)
class ProbePlan:
    pictures: list[Path]
    labels: Labels
    is_held_out: Mask
    scored_folder: Path
    """The folder of the scored pictures, which is kept out of pretraining."""


def plan_probe(probe: Probe, root: Path) -> ProbePlan:
    train = read_tile_folder(root / probe.train, {})
    pictures, labels, scored = [*train.pictures], train.labels, train
    if probe.validation:
        scored = read_tile_folder(root / probe.validation, {}, train.classes)
        pictures, labels = [*pictures, *scored.pictures], np.concatenate([labels, scored.labels])
        is_held_out = np.arange(len(labels)) >= len(train.labels)
    else:
        groups = read_groups(train)
        is_held_out = np.isin(cut_folds(labels, np.arange(len(labels)) if groups is None else groups), _HELD_OUT_FOLDS)
    rows = np.concatenate(
        [_at_most(probe.most_tiles, np.flatnonzero(part), labels) for part in (~is_held_out, is_held_out)]
    )
    labels, is_held_out = labels[rows], is_held_out[rows]
    if min(len(np.unique(labels[part])) for part in (is_held_out, ~is_held_out)) < 2:
        raise PlutoError(
            f"{train.path} has too few pictures or slides to hold out two classes for the probe. Add more."
        )
    return ProbePlan([pictures[row] for row in rows], labels, is_held_out, scored.path)


def _at_most(count: int, rows: Labels, labels: Labels) -> Labels:
    """The classes take turns, so that a rare one is kept whole."""
    rows = np.random.default_rng(0).permutation(rows)
    turns = np.empty(len(rows), int)
    for label in np.unique(labels[rows]):
        turns[labels[rows] == label] = np.arange(np.count_nonzero(labels[rows] == label))
    return np.sort(rows[np.argsort(turns, kind="stable")[:count]])


def read_probe_tiles(plan: ProbePlan, patch_size: int, progress: Progress = SILENT) -> ProbeTiles:
    """One tile from the middle of each picture, at the picture's own resolution."""
    usual = int(np.median(np.min(picture_sizes(plan.pictures), axis=1)))
    settings = EmbeddingSettings(
        tile_size=max(2, min(usual, _LARGEST_SIDE) // patch_size) * patch_size, patch_size=patch_size
    )
    pixels = np.empty((len(plan.pictures), settings.tile_size, settings.tile_size, 3), np.uint8)
    for done, path in enumerate(plan.pictures):
        progress.stage("Reading the probe's tiles", done, len(pixels))
        tiles = cut_tiles(path, settings.tile_mpp, settings)
        pixels[done] = tiles[len(tiles) // 2]
    return ProbeTiles(pixels, plan.labels, plan.is_held_out)
