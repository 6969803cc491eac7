"""PanNuke (Gamper et al., 2019, 2020): a head for each of the three official splits, and the mean of their scores."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image
from pydantic import PositiveInt, ValidationError

from napari_pluto.models.cards import SUFFIX, Record
from napari_pluto.versioned import write_versioned
from pluto_training.common.reporter import counted
from pluto_training.instances.recipe import InstanceRecipe
from pluto_training.instances.scoring.metrics import (
    class_layers,
    mean_scores,
    pannuke_image_scores,
    pannuke_scores,
    tissue_scores,
)
from pluto_training.paper.benchmark import BenchmarkResult, BenchmarkRun, Scores, check_counts
from pluto_training.paper.outlines import (
    OutlinesRecipe,
    given_segmenter,
    leakage_notes,
    staging,
    trained_segmenter,
    training_recipe,
)
from pluto_training.paper.pannuke_folds import CLASSES, Fold, read_folds

if TYPE_CHECKING:
    from napari_pluto.models.instances.segmenter import Segmenter

SPLITS = ((1, 2, 3), (2, 1, 3), (3, 2, 1))
"""The folds for training, validation and test."""


class PannukeRecipe(OutlinesRecipe):
    validation_images: PositiveInt
    """The most of the validation fold, evenly spaced, that choose the best step."""


class _FoldScores(Record):
    """Kept beside a split's head, so that a run which resumes does not score it again."""

    format_version: Literal[1] = 1
    key: str = ""
    overall: dict[str, float]
    tissues: Scores


def run_pannuke(run: BenchmarkRun) -> BenchmarkResult:
    recipe = run.read_recipe(PannukeRecipe)
    folds = read_folds(run.download, recipe.expected)
    counts = {f"fold {number}": len(fold.tissues) for number, fold in folds.items()}
    check_counts(run, recipe, counts)
    if run.head:
        name, segmenter = f"{run.benchmark}-{run.head.stem}", given_segmenter(run, run.head, "nuclei")
        settings, tested = segmenter.card.model_dump(mode="json"), sorted({test for *_, test in SPLITS})
        by_fold = {number: _score(run, segmenter, folds[number], recipe.mpp) for number in tested}
        splits = [by_fold[test] for *_, test in SPLITS]
        scored = (folds[n].sample(index, recipe.mpp) for n in tested for index in range(len(folds[n].tissues)))
        notes = leakage_notes(run.head, scored)
    else:
        training = training_recipe(run, recipe, "nuclei", validation=("validation_*",))
        training = training.model_copy(update={"classes": () if training.classes == () else CLASSES})
        name, notes = f"{run.benchmark}-{training.architecture}", []
        settings = training.model_dump(mode="json") | {"validation_images": recipe.validation_images}
        splits = [
            _split(run, recipe, training, [folds[each] for each in split], f"{name}-split-{number}")
            for number, split in enumerate(SPLITS, start=1)
        ]
    scores = {"three splits": mean_scores(split.overall for split in splits)}
    scores |= {f"split {number}": split.overall for number, split in enumerate(splits, start=1)}
    tissues = sorted({tissue for split in splits for tissue in split.tissues})
    details = {tissue: mean_scores(split.tissues.get(tissue, {}) for split in splits) for tissue in tissues}
    return BenchmarkResult(name, recipe, counts, settings, scores, details, notes=notes)


def _split(
    run: BenchmarkRun, recipe: PannukeRecipe, training: InstanceRecipe, folds: list[Fold], name: str
) -> _FoldScores:
    head, kept = run.out / f"{name}{SUFFIX}", run.out / f"{name}.json"
    files = [(path.stat().st_size, path.stat().st_mtime_ns) for fold in folds for path in (fold.images, fold.masks)]
    key = hashlib.sha256(f"{training.model_dump_json()} {recipe.validation_images} {files}".encode()).hexdigest()
    with suppress(FileNotFoundError, ValidationError):
        if (scores := _FoldScores.model_validate_json(kept.read_bytes())).key == key and head.is_file():
            return scores
    kept.unlink(missing_ok=True)
    train, validation, test = folds
    with staging(run) as folder:
        _copy(run, train, len(train.tissues), folder, "training", recipe.mpp)
        _copy(run, validation, recipe.validation_images, folder, "validation", recipe.mpp)
        segmenter = trained_segmenter(run, f"Training {name}", folder, head, training)
    scores = _score(run, segmenter, test, recipe.mpp).model_copy(update={"key": key})
    write_versioned(kept, scores)
    return scores


def _copy(run: BenchmarkRun, fold: Fold, most: int, folder: Path, prefix: str, mpp: float) -> None:
    """Up to `most` of its images, evenly spaced, in the layout that `train nuclei` reads."""
    count = min(most, len(fold.tissues))
    for index in counted(
        [n * len(fold.tissues) // count for n in range(count)], f"Copying the {prefix} fold", run.reporter
    ):
        sample = fold.sample(index, mpp)
        maps = {"images": sample.pixels, "instances": sample.instances.astype(np.uint16), "classes": sample.classes}
        for kind, values in maps.items():
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.asarray(values)).save(folder / kind / f"{prefix}_{index:04}.png", compress_level=1)


def _score(run: BenchmarkRun, segmenter: "Segmenter", fold: Fold, mpp: float) -> _FoldScores:
    """A head that lacks PanNuke's classes gets bPQ alone."""
    from pluto_training.instances.scoring.evaluate import found_maps

    images = []
    for index in counted(range(len(fold.tissues)), "Scoring", run.reporter):
        sample = fold.sample(index, mpp)
        found, classes = found_maps(segmenter, sample)
        if classes is not None and segmenter.card.classes == CLASSES:
            images.append(pannuke_image_scores(fold.layers(index), class_layers(found, classes, len(CLASSES)), CLASSES))
        else:
            scores = pannuke_image_scores([sample.instances], [found], ["nucleus"])
            images.append({"bpq": scores["bpq"]} if scores else {})
    return _FoldScores(overall=pannuke_scores(images, fold.tissues), tissues=tissue_scores(images, fold.tissues))
