"""A backbone against the starting weights: the same linear probe on four data sets, with paired bootstrap intervals.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/pretraining_gain.py BACKBONE [--patch 16] [--set NCT] [--validation]

PatchCamelyon is scored on its test split, or with --validation on that one. The others are cross-validated, by slide
where slides are known. Embeddings are kept in the cache.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.starting_weights import REPOSITORY
from napari_pluto.models.heads.classifier import linear_probabilities
from napari_pluto.models.heads.linear_fit import fit_linear
from napari_pluto.tables import read_table
from pluto_training.common.scores import class_scores
from pluto_training.tiles.features import embed_pictures
from pluto_training.tiles.folders import read_groups, read_tile_folder

DATA = Path(os.environ["PLUTO_DATA"])
PENALTY, REPEATS, RESAMPLES = 0.03, 5, 2000


@dataclass(frozen=True)
class Labelled:
    pictures: list[Path]
    labels: np.ndarray
    mpp: float
    tile_size: int
    rounds: list[list[np.ndarray]]
    """In each round, the rows that are held out in turn."""


def folds(labels, groups):
    splitters = (StratifiedGroupKFold(5, shuffle=True, random_state=seed) for seed in range(REPEATS))
    return [[held_out for _, held_out in each.split(labels, labels, groups)] for each in splitters]


def patch_camelyon(split):
    train, scored = (read_tile_folder(DATA / "tiles/pcam" / name, {}) for name in ("train", split))
    labels = np.concatenate([train.labels, scored.labels])
    return Labelled(
        [*train.pictures, *scored.pictures], labels, 0.97, 96, [[np.arange(len(train.labels), len(labels))]]
    )


def cross_validated(folder, mpp, tile_size):
    tiles = read_tile_folder(DATA / folder, {})
    groups = read_groups(tiles)
    rounds = folds(tiles.labels, np.arange(len(tiles.labels)) if groups is None else groups)
    return Labelled([*tiles.pictures], tiles.labels, mpp, tile_size, rounds)


def ucsb_breast():
    """Each field is the mean of its tiles."""
    folder = DATA / "bags/ucsb-breast"
    rows = [row.cells for row in read_table(folder / "labels.csv", ("slide", "label", "group"))]
    labels = np.unique([row["label"] for row in rows], return_inverse=True)[1]
    return Labelled(
        [folder / row["slide"] for row in rows], labels, 0.5, 224, folds(labels, [row["group"] for row in rows])
    )


def held_out_probabilities(labelled, backbone, patch_size):
    """(rounds, pictures, classes). A picture that is never held out is NaN."""
    settings = EmbeddingSettings(
        backbone=backbone, patch_size=patch_size, tile_size=labelled.tile_size, tile_mpp=labelled.mpp
    )
    features, labels = embed_pictures(labelled.pictures, labelled.mpp, settings), labelled.labels
    found = np.full((len(labelled.rounds), len(labels), labels.max() + 1), np.nan)
    for probabilities, parts in zip(found, labelled.rounds, strict=True):
        for rows in parts:
            weights = fit_linear(np.delete(features, rows, 0), np.delete(labels, rows), labels.max() + 1, PENALTY, 500)
            probabilities[rows] = linear_probabilities(weights, features[rows])
    return found


def compare(labelled, start, backbone, patch_size):
    both = np.stack([held_out_probabilities(labelled, each, patch_size) for each in (start, backbone)])
    is_scored = np.isfinite(both[0, 0, :, 0])
    both, labels = both[:, :, is_scored], labelled.labels[is_scored]
    before, after = (both.argmax(axis=-1) == labels).mean(axis=1)
    aurocs = [np.mean([class_scores(labels, each)["auroc"] for each in rounds]) for rounds in both]
    # Both backbones are scored on the same draws, which are made within each class.
    random, classes = np.random.default_rng(0), [labels == label for label in np.unique(labels)]
    gains = np.mean(
        [random.choice((after - before)[rows], (RESAMPLES, rows.sum())).mean(axis=1) for rows in classes], 0
    )
    first, second = (100 * np.mean([right[rows].mean() for rows in classes]) for right in (before, after))
    low, high = 100 * np.percentile(gains, [2.5, 97.5])
    gain = f"{second - first:+.1f} ({low:+.1f} to {high:+.1f})"
    return f"{first:.1f} | {second:.1f} | {gain} | {aurocs[0]:.3f} | {aurocs[1]:.3f}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("backbone")
    parser.add_argument("--start", default=REPOSITORY)
    parser.add_argument("--patch", type=int, action="append")
    parser.add_argument("--set", action="append")
    parser.add_argument("--validation", action="store_true")
    asked = parser.parse_args()
    sets = {
        "PatchCamelyon": patch_camelyon("valid" if asked.validation else "test"),
        "Kather": cross_validated("tiles/kather-2016/all", 0.495, 128),
        "NCT": cross_validated("tiles/nct-crc/test", 0.5, 224),
        "ucsb-breast": ucsb_breast(),
    }
    print("| Data | Patch | Balanced accuracy before | After | Gain (95%) | AUROC before | After |")
    for name in asked.set or sets:
        for patch_size in asked.patch or (8, 16, 32):
            print(
                f"| {name} | {patch_size} | {compare(sets[name], asked.start, asked.backbone, patch_size)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
