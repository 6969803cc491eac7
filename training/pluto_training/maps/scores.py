"""Dice for each class, pooled over pictures. A pixel counts for a class only if its label settles that class."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from napari_pluto.arrays import Labels
from napari_pluto.models.maps.card import BACKGROUND
from pluto_training.maps.labels import Choices

MEAN = "dice"
_FEWEST_BLOCKS, _RESAMPLES, _DEVIATIONS = 4, 300, 1.96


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


def shown(scores: Mapping[str, float]) -> dict[str, float]:
    return {name.replace(MEAN, "Dice", 1): value for name, value in scores.items()}


def paired_margin(before: Sequence[Labels], after: Sequence[Labels], classes: Sequence[str]) -> float:
    """Half of the 95% interval of the gain in mean Dice, from two heads' counts in the same blocks."""
    is_labelled = np.array(before)[:, :, 1].any(axis=1)
    pairs = np.stack([before, after], axis=1)[is_labelled]
    if len(pairs) < _FEWEST_BLOCKS:
        return 1.0
    draws = np.random.default_rng(0).multinomial(len(pairs), np.full(len(pairs), 1 / len(pairs)), _RESAMPLES)
    means = [
        [pooled_dice([each], classes).get(MEAN, np.nan) for each in pair] for pair in np.tensordot(draws, pairs, 1)
    ]
    return float(_DEVIATIONS * np.nanstd(np.diff(means)))
