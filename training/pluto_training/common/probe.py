"""The linear probe on embeddings: folds, the choice of its penalty, and its scores. Free of torch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.models.heads.classifier import linear_probabilities
from napari_pluto.models.heads.linear_fit import fit_damped_linear, fit_linear
from napari_pluto.models.weights_file import Weights
from pluto_training.common.reporter import UNREPORTED, Reporter
from pluto_training.common.scores import class_scores, named

_CHOOSING = "Choosing the penalty"
_FOLDS = 5
_ONE_FOLD_FROM = 10_000


@dataclass(frozen=True)
class Examples:
    """Embedded pictures, each of one tile or more."""

    features: Floats
    """(tiles, D)"""
    owners: Labels
    """Each tile's picture."""
    is_copy: Mask
    """Restained copies are trained on, and never scored."""
    labels: Labels
    """Each picture's class."""

    def changes(self) -> Floats:
        """Each copy's embedding less its original's. These must be the examples of one `gather`."""
        originals = self.features[~self.is_copy]
        return (self.features[self.is_copy].reshape(-1, *originals.shape) - originals).reshape(-1, originals.shape[1])

    def only(self, rows: Mask) -> "Examples":
        return Examples(self.features[rows], self.owners[rows], self.is_copy[rows], self.labels)

    def joined(self, others: "Examples") -> "Examples":
        return Examples(
            np.concatenate([self.features, others.features]),
            np.concatenate([self.owners, others.owners + len(self.labels)]),
            np.concatenate([self.is_copy, others.is_copy]),
            np.concatenate([self.labels, others.labels]),
        )


def gather(copies: Sequence[Sequence[Floats]], labels: Labels) -> Examples:
    """`copies[0]` has the (n, D) embeddings of each picture as it is. Later items have its restained copies."""
    owners = np.repeat(np.arange(len(labels)), [len(tiles) for tiles in copies[0]])
    features = np.concatenate([tiles for copy in copies for tiles in copy])
    return Examples(features, np.tile(owners, len(copies)), np.arange(len(features)) >= len(owners), labels)


@dataclass(frozen=True)
class Probe:
    n_classes: int
    steps: int
    start: Weights | None = None
    damping: Floats | None = None

    def fit(self, examples: Examples, pictures: Mask, penalty: float) -> Weights:
        rows = pictures[examples.owners]
        labels = examples.labels[examples.owners[rows]]
        features = examples.features[rows]
        if self.damping is not None:
            return fit_damped_linear(features, labels, self.n_classes, self.damping, penalty, self.steps, self.start)
        return fit_linear(features, labels, self.n_classes, penalty, self.steps, self.start)


def picture_probabilities(weights: Weights, examples: Examples) -> Floats:
    """(pictures, C): the mean over each one's tiles."""
    tiles, owners = (
        linear_probabilities(weights, examples.features)[~examples.is_copy],
        examples.owners[~examples.is_copy],
    )
    sums = np.zeros((len(examples.labels), tiles.shape[1]))
    np.add.at(sums, owners, tiles)
    return sums / np.bincount(owners, minlength=len(sums)).clip(min=1)[:, None]


def cut_folds(labels: Labels, groups: Labels) -> Labels:
    """Each picture's fold, with each group in one fold. A group that a class needs for training gets -1: no fold."""
    folds = np.full(len(labels), -1)
    if (count := min(_FOLDS, len(np.unique(groups)), np.bincount(labels).max())) > 1:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=0)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Some classes may be too small.
            for fold, (_, held_out) in enumerate(splitter.split(labels, labels, groups)):
                folds[held_out] = fold
    for label in np.unique(labels):
        if len(np.unique(folds[labels == label])) == 1:
            folds[np.isin(groups, groups[labels == label])] = -1
    if len(labels) >= _ONE_FOLD_FROM:
        folds[folds > 0] = -1
    return folds


@dataclass(frozen=True)
class Trial:
    """How one penalty did on the held-out pictures."""

    penalty: float
    loss: float
    """Log loss, in which every class weighs the same."""
    scores: dict[str, float]
    probabilities: Floats
    """(held-out pictures, C)"""


def choose_penalty(
    probe: Probe,
    examples: Examples,
    folds: Labels,
    penalties: Sequence[float],
    reporter: Reporter = UNREPORTED,
) -> Trial:
    """Cross-validate each penalty, and return the trial with the lowest loss."""
    held_out, numbers = folds >= 0, np.unique(folds[folds >= 0])
    labels = examples.labels[held_out]
    trials = []
    for tried, penalty in enumerate(penalties):
        probabilities = np.zeros((len(folds), probe.n_classes))
        for done, fold in enumerate(numbers, start=1):
            weights = probe.fit(examples, folds != fold, penalty)
            probabilities[folds == fold] = picture_probabilities(weights, examples)[folds == fold]
            reporter.stage(_CHOOSING, tried * len(numbers) + done, len(penalties) * len(numbers))
        losses = -np.log(probabilities[held_out, labels].clip(min=1e-12))
        loss = float(np.average(losses, weights=1 / np.bincount(labels)[labels]))
        trials.append(Trial(penalty, loss, class_scores(labels, probabilities[held_out]), probabilities[held_out]))
        reporter.step(len(trials), len(penalties), {"Held-out loss": loss}, _CHOOSING)
        reporter.scores(len(trials), named(trials[-1].scores))
    return min(trials, key=lambda trial: trial.loss)
