"""A MIL head's predictions on a table of slides, with bootstrap intervals for its scores."""

from dataclasses import dataclass

import numpy as np

from napari_pluto.arrays import Floats, Labels
from pluto_training.common.scores import class_scores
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
    """95% of the resamples lie between `low` and `high`."""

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


def bootstrap(truth: Labels, probabilities: Floats, groups: Labels) -> dict[str, Estimate]:
    """Whole groups are resampled, since one patient's slides are not independent. `groups` count from 0."""
    random, size = np.random.default_rng(0), int(groups.max()) + 1
    resamples: list[dict[str, float]] = []
    if len(np.unique(truth)) < 2:
        raise ValueError("Scores need slides of two classes.")
    while len(resamples) < BOOTSTRAPS:
        counts = np.bincount(random.integers(size, size=size), minlength=size)[groups]
        if np.ptp(truth[counts > 0]):  # A resample of one class has no AUROC, and is drawn again.
            resamples.append(class_scores(truth, probabilities, counts))
    estimates = {}
    for name, value in class_scores(truth, probabilities).items():
        values = np.array([scores[name] for scores in resamples])
        low, high = np.percentile(values, (2.5, 97.5))
        estimates[name] = Estimate(value, float(values.mean()), float(values.std(ddof=1)), float(low), float(high))
    return estimates


def evaluated(bags: LabelledBags, probabilities: Floats, folds: Labels | None = None) -> Evaluation:
    return Evaluation(bags, probabilities, folds, bootstrap(bags.labels, probabilities, bags.groups))
