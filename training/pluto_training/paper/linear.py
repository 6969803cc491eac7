"""A linear head on hundreds of thousands of tiles. Only the training embeddings are held, and in half precision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field, PositiveFloat

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.cards import SUFFIX, DataCredit
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, linear_probabilities, save_classifier
from napari_pluto.models.heads.known_tissue import fit_known_tissue
from napari_pluto.models.heads.organs import organ_reader
from napari_pluto.models.weights_file import Weights
from pluto_training.common.probe import Examples, Probe, choose_penalty, cut_folds
from pluto_training.common.scores import class_scores
from pluto_training.paper.benchmark import BenchmarkRecipe, BenchmarkResult, BenchmarkRun, check_counts
from pluto_training.tiles.features import embed_pictures

TRAINING = "training"
_CHUNK = 16_384


class LinearRecipe(BenchmarkRecipe):
    mpp: float = Field(ge=0.05, le=100)
    tissue: str = ""
    embedding: EmbeddingSettings
    steps: int = Field(300, ge=1)
    """The most iterations of L-BFGS in one fit."""
    penalties: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=50)


@dataclass(frozen=True)
class Tiles:
    pictures: Sequence[Path]
    labels: Labels


def run_linear(
    run: BenchmarkRun,
    recipe: LinearRecipe,
    classes: tuple[str, ...],
    parts: dict[str, Tiles],
    validation: str | None = None,
) -> BenchmarkResult:
    """Fit the part `TRAINING`, and score the others. The part `validation`, or else folds, choose the penalty."""
    counts = {name: len(part.labels) for name, part in parts.items()}
    check_counts(run, recipe, counts)
    if single := [name for name, part in parts.items() if len(np.unique(part.labels)) < 2]:
        raise PlutoError(f"The part '{single[0]}' of {run.download} has only one class. Add tiles of another.")
    settings = run.embedding_settings(recipe.embedding)
    recipe = recipe.model_copy(update={"embedding": settings, "steps": run.steps or recipe.steps})
    weights, penalty = _fit(run, recipe, len(classes), parts, validation)

    scores = {}
    for name, part in parts.items():
        if name != TRAINING:
            chunks = _embedded(run, recipe, name, part.pictures)
            probabilities = np.concatenate([linear_probabilities(weights, features) for features in chunks])
            accuracy = float(np.mean(probabilities.argmax(axis=1) == part.labels))
            scores[name] = {"accuracy": accuracy} | class_scores(part.labels, probabilities)
    credit = DataCredit(
        name=recipe.title, credit=recipe.credit, licence=recipe.licence, images=counts[TRAINING], labels="tiles"
    )
    card = ClassifierCard(
        kind="tiles",
        description=f"Trained for the {recipe.title} benchmark.",
        tissue=recipe.tissue,
        classes=classes,
        embedding=settings,
        backbone_identity=backbone_identity(settings.backbone),
        training_data=(credit,),
        licence="unstated",
        limits="Scored on tiles, not on whole slides. For research, not diagnosis.",
        scores=scores,
    )
    save_classifier(run.out / f"{run.benchmark}{SUFFIX}", Classifier(card, weights))
    used = recipe.model_dump(mode="json", include={"embedding", "steps", "mpp"}) | {"penalty": penalty}
    return BenchmarkResult(run.benchmark, recipe, counts, used, scores)


def _fit(
    run: BenchmarkRun, recipe: LinearRecipe, n_classes: int, parts: dict[str, Tiles], validation: str | None
) -> tuple[Weights, float]:
    train = parts[TRAINING]
    used = [train, parts[validation]] if validation else [train]
    pictures, labels = [path for part in used for path in part.pictures], np.concatenate([part.labels for part in used])
    rows = np.arange(len(labels))
    is_training = rows < len(train.labels)
    folds = np.where(is_training, -1, 0) if validation else cut_folds(labels, rows)
    if len(np.unique(labels[folds >= 0])) < 2:
        raise PlutoError(f"{run.download} has too few training tiles to hold any out. Add more.")
    features = np.concatenate([chunk.astype(np.float16) for chunk in _embedded(run, recipe, TRAINING, pictures)])
    examples, probe = Examples(features, rows, np.zeros(len(rows), bool), labels), Probe(n_classes, recipe.steps)
    penalty = choose_penalty(probe, examples, folds, recipe.penalties, run.reporter).penalty
    reader = organ_reader(recipe.embedding, backbone_identity(recipe.embedding.backbone))
    known = fit_known_tissue(features[: len(train.labels)], reader, train.labels)
    return probe.fit(examples, is_training, penalty) | known, penalty


def _embedded(run: BenchmarkRun, recipe: LinearRecipe, name: str, pictures: Sequence[Path]) -> Iterator[Floats]:
    starts = range(0, len(pictures), _CHUNK)
    for number, start in enumerate(starts, start=1):
        chunk, title = pictures[start : start + _CHUNK], f"Embedding {name}, part {number} of {len(starts)}"
        yield embed_pictures(chunk, recipe.mpp, recipe.embedding, run.device, run.reporter, title)
