"""Cross-validating AdditiveMIL, and then training it on every bag. It works on arrays, and knows nothing of slides."""

import hashlib
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import ModelError
from napari_pluto.models.cards import Record
from napari_pluto.models.heads.additive_mil import pool_bag
from napari_pluto.models.heads.known_tissue import fit_known_tissue
from napari_pluto.models.heads.organs import OrganReader
from napari_pluto.models.runtime.device import choose_device
from napari_pluto.models.weights_file import Weights, read_weights, write_weights
from napari_pluto.progress import Progress
from pluto_training.common.reporter import UNREPORTED, Reporter, counted
from pluto_training.common.scores import class_scores, named
from pluto_training.mil.bags import Bag, BagFile, LabelledBags
from pluto_training.mil.fit import fit_bags
from pluto_training.mil.recipe import MilRecipe
from pluto_training.mil.scores import Evaluation, evaluated

_NOVELTY_TILES = 6000


class _FitCard(Record):
    format_version: int = 1
    """Raise it when training changes, so that no run resumes from an older one's folds."""
    kind: str = "fit"


@dataclass(frozen=True)
class TrainedMil:
    weights: Weights
    out_of_fold: Evaluation | None
    test: Evaluation | None


def train_mil(
    train: LabelledBags,
    folds: Labels | None,
    test: LabelledBags | None,
    recipe: MilRecipe,
    runs: Path,
    start: Weights | None = None,
    device: str = "auto",
    reporter: Reporter = UNREPORTED,
    reader: OrganReader | None = None,
) -> TrainedMil:
    """`folds` gives each bag's, from 0. Finished fits are kept under `runs`, and are not done again."""
    count = 0 if folds is None else int(folds.max()) + 1
    chosen, steps = choose_device(device), recipe.schedule.steps_for(len(train.bags))
    total = (count + 1) * steps
    runs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=runs) as file:
        bag_file = BagFile(file, train.bags[0].width)
        for name, bag in zip(counted(train.names, "Reading embeddings", reporter), train.bags, strict=True):
            bag_file.add(name, bag)

        def fit(stage: str, before: int, rows: Labels) -> Weights:
            path = runs / f"{_fit_key(bag_file, train.labels, rows, recipe, start)}.safetensors"
            with suppress(ModelError, FileNotFoundError):  # A damaged one is simply done again.
                return read_weights(path)

            def report(step: int, loss: float) -> None:
                reporter.step(before + step, total, {"Loss": loss}, stage)

            weights = fit_bags(bag_file, train.labels, rows, recipe, start, chosen, report)
            write_weights(path, weights, _FitCard())
            return weights

        probabilities = np.empty((len(train.bags), len(train.classes)))
        for fold in range(count):
            stage, held_out = f"Fold {fold + 1} of {count}", np.flatnonzero(folds == fold)
            weights = fit(stage, fold * steps, np.flatnonzero(folds != fold))
            probabilities[held_out] = _predict(weights, [train.bags[row] for row in held_out.tolist()], stage, reporter)
            reporter.scores((fold + 1) * steps, named(class_scores(train.labels[held_out], probabilities[held_out])))
        weights = fit("Final head", count * steps, np.arange(len(train.bags)))
        sample, owners = _sample(bag_file)
        known = fit_known_tissue(sample, reader, owners, recipe.tolerance)

    return TrainedMil(
        weights | known,
        None if folds is None else evaluated(train, probabilities, folds),
        None if test is None else evaluated(test, _predict(weights, test.bags, "Scoring", reporter)),
    )


def _predict(weights: Weights, bags: Sequence[Bag], title: str, progress: Progress) -> Floats:
    """Predict from every tile of each bag, with the code that `classify` runs."""
    return np.array([pool_bag(weights, bag.batches()).probabilities for bag in counted(bags, title, progress)])


def _sample(bag_file: BagFile) -> tuple[Floats, Labels]:
    """Some tiles of every bag, and the bag of each."""
    random, each = np.random.default_rng(0), -(-_NOVELTY_TILES // len(bag_file.sizes))
    drawn = ((tile, bag) for bag in range(len(bag_file.sizes)) for tile in bag_file.draw(bag, each, random))
    # A tile that two bags share would seem familiar even when it is held out.
    tiles, bags = zip(*{tile.tobytes(): (tile, bag) for tile, bag in drawn}.values(), strict=True)
    return np.stack(tiles).astype(np.float32), np.array(bags)


def _fit_key(bag_file: BagFile, labels: Labels, rows: Labels, recipe: MilRecipe, start: Weights | None) -> str:
    settings = recipe.model_dump_json(include={"hidden", "schedule"})
    digest = hashlib.sha256(f"{_FitCard().format_version} {bag_file.digest} {settings}".encode())
    for array in (labels, rows, *(array for _, array in sorted((start or {}).items()))):
        digest.update(array.tobytes())
    return digest.hexdigest()[:24]
