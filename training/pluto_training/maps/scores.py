"""Dice for each class, pooled over pictures. A pixel counts for a class only if its label settles that class."""

from collections.abc import Iterable, Sequence

import numpy as np

from napari_pluto.arrays import Labels
from napari_pluto.models.maps.card import BACKGROUND
from pluto_training.maps.labels import Choices

MEAN = "dice"


def overlaps(predicted: Labels, choices: Choices, class_count: int) -> Labels:
    """(classes, 3): the pixels that are both labelled and predicted, those labelled, and those predicted."""
    rows = []
    for number in range(class_count):
        is_labelled, is_predicted = choices == 1 << number, predicted == number
        is_predicted &= is_labelled | (choices & 1 << number == 0)
        rows.append([np.count_nonzero(each) for each in (is_labelled & is_predicted, is_labelled, is_predicted)])
    return np.array(rows)


def pooled_dice(counts: Iterable[Labels], classes: Sequence[str]) -> dict[str, float]:
    """Of the classes that are labelled somewhere. Their mean leaves out the background."""
    pooled = zip(classes, sum(counts, np.zeros((len(classes), 3), int)).tolist(), strict=True)
    dice = {name: 2 * both / (labelled + predicted) for name, (both, labelled, predicted) in pooled if labelled}
    tissue = [value for name, value in dice.items() if name != BACKGROUND]
    mean = {MEAN: sum(tissue) / len(tissue)} if tissue else {}
    return mean | {f"dice of {name}": value for name, value in dice.items()}
