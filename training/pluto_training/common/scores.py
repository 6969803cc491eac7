"""The scores of classifiers. They are plain numpy, because a bootstrap takes each 1,000 times."""

from collections.abc import Mapping, Sequence

import numpy as np

from napari_pluto.arrays import Floats, Labels, Mask

METRIC_NAMES = {"f1": "F1", "auroc": "AUROC", "balanced_accuracy": "Balanced accuracy"}


def class_scores(labels: Labels, probabilities: Floats, counts: Labels | None = None) -> dict[str, float]:
    """AUROC (one class against the rest), F1 and balanced accuracy, as means over the classes that are in `labels`.

    `labels` is (N,), with two classes or more, and `probabilities` is (N, C). Each row is counted `counts` times.
    """
    counts = np.ones_like(labels) if counts is None else counts
    matrix = confusion(labels, probabilities, counts)
    present = np.flatnonzero(matrix.sum(axis=1))
    right, actual, predicted = matrix.diagonal()[present], matrix.sum(axis=1)[present], matrix.sum(axis=0)[present]
    return {
        "auroc": float(np.mean([auroc(labels == each, probabilities[:, each], counts) for each in present])),
        "f1": float(np.mean(2 * right / (actual + predicted))),
        "balanced_accuracy": float(np.mean(right / actual)),
    }


def type_scores(labels: Labels, answers: Labels, classes: Sequence[str]) -> dict[str, float]:
    """Means over the types that are labelled, and then each one's F1."""
    present = np.unique(labels)
    right, labelled, said = (
        np.bincount(each, minlength=len(classes))[present] for each in (labels[labels == answers], labels, answers)
    )
    f1 = 2 * right / (labelled + said)
    by_type = {f"f1_{classes[at]}": float(value) for at, value in zip(present, f1, strict=True)}
    return {"f1": float(f1.mean()), "balanced_accuracy": float((right / labelled).mean())} | by_type


def confusion(labels: Labels, probabilities: Floats, counts: Labels | None = None) -> Labels:
    """The confusion matrix, with a row for each true class and a column for each predicted one."""
    classes = probabilities.shape[1]
    entries = labels.astype(np.intp) * classes + probabilities.argmax(axis=1)
    return np.bincount(entries, counts, classes**2).reshape(classes, classes).astype(np.int64)


def auroc(is_positive: Mask, values: Floats, counts: Labels | int = 1) -> float:
    """The chance that a positive outranks a negative, with ties counting half."""
    ranks = np.unique(values, return_inverse=True)[1]
    positives, negatives = np.bincount(ranks, counts * is_positive), np.bincount(ranks, counts * ~is_positive)
    return float(positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum()))


def named(scores: Mapping[str, float]) -> dict[str, float]:
    """The scores under the names that users see."""
    return {METRIC_NAMES[name]: scores[name] for name in reversed(METRIC_NAMES) if name in scores}
