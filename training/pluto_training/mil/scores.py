"""Slide-level scores, and their spread over bootstrap resamples. Plain numpy, because each is taken 1,000 times."""

from dataclasses import dataclass

import numpy as np

from napari_pluto.arrays import Floats, Labels, Mask
from pluto_training.mil.bags import LabelledBags

BOOTSTRAPS = 1000


@dataclass(frozen=True)
class Estimate:
    value: float
    """The score without resampling."""
    mean: float
    deviation: float
    low: float
    high: float
    """`low` to `high` holds 95% of the resamples."""

    def as_in_paper(self) -> str:
        return f"{100 * self.mean:.1f} ({100 * self.deviation:.1f})"


@dataclass(frozen=True)
class Evaluation:
    bags: LabelledBags
    probabilities: Floats
    """(N, C)"""
    folds: Labels | None
    """The fold in which each bag was held out, or None if the final head made the predictions."""
    estimates: dict[str, Estimate]

    @property
    def title(self) -> str:
        return self.bags.name if self.folds is None else f"{self.bags.name}, out of fold"

    @property
    def scores(self) -> dict[str, float]:
        return {name: estimate.value for name, estimate in self.estimates.items()}


def slide_scores(truth: Labels, probabilities: Floats, counts: Labels | None = None) -> dict[str, float]:
    """Macro F1, macro one-against-the-rest AUROC, and balanced accuracy. Each slide counts `counts` times.

    `truth` is (N,) class numbers, of two classes or more, and `probabilities` is (N, C).
    """
    counts = np.ones_like(truth) if counts is None else counts
    matrix = confusion(truth, probabilities, counts)
    right, actual, predicted = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    present, named = np.flatnonzero(actual), np.flatnonzero(actual + predicted)
    return {
        "auroc": float(np.mean([auroc(truth == each, probabilities[:, each], counts) for each in present])),
        "f1": float(np.mean(2 * right[named] / (actual + predicted)[named])),
        "balanced_accuracy": float(np.mean(right[present] / actual[present])),
    }


def confusion(truth: Labels, probabilities: Floats, counts: Labels | None = None) -> Labels:
    """(true class, predicted class)"""
    classes = probabilities.shape[1]
    cells = truth * classes + probabilities.argmax(axis=1)
    return np.bincount(cells, counts, classes**2).reshape(classes, classes).astype(np.int64)


def auroc(is_positive: Mask, values: Floats, counts: Labels | int = 1) -> float:
    """The chance that a positive outranks a negative, with ties counting half."""
    ranks = np.unique(values, return_inverse=True)[1]
    positives, negatives = np.bincount(ranks, counts * is_positive), np.bincount(ranks, counts * ~is_positive)
    return float(positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum()))


def bootstrap(truth: Labels, probabilities: Floats, groups: Labels, seed: int = 0) -> dict[str, Estimate]:
    """Whole groups are resampled, since one patient's slides are not independent. `groups` count from 0."""
    random, size = np.random.default_rng(seed), int(groups.max()) + 1
    resamples: list[dict[str, float]] = []
    if len(np.unique(truth)) < 2:
        raise ValueError("Scores need slides of two classes.")
    while len(resamples) < BOOTSTRAPS:
        counts = np.bincount(random.integers(size, size=size), minlength=size)[groups]
        if np.ptp(truth[counts > 0]):  # A resample of one class has no AUROC, and is drawn again.
            resamples.append(slide_scores(truth, probabilities, counts))
    estimates = {}
    for name, value in slide_scores(truth, probabilities).items():
        values = np.array([scores[name] for scores in resamples])
        low, high = np.percentile(values, (2.5, 97.5))
        estimates[name] = Estimate(value, float(values.mean()), float(values.std(ddof=1)), float(low), float(high))
    return estimates


def evaluated(bags: LabelledBags, probabilities: Floats, folds: Labels | None = None) -> Evaluation:
    return Evaluation(bags, probabilities, folds, bootstrap(bags.labels, probabilities, bags.groups))
