"""Matching the numbers in a data set's `classes/` with a head's classes, by name. Free of torch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_pluto.models.cards import MAX_CLASSES
from napari_pluto.models.instances.card import HeadCard
from pluto_training.common.datasets import Sample, class_names, read_samples, require_kind

LEFT_OUT = "-"
"""In place of a class's name."""


def split_names(text: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",")) if text else ()


def classes_present(samples: Sequence[Sample], names: Sequence[str]) -> dict[int, str]:
    """The numbers that reviewed objects have, each with its name. A number with no name becomes "Class N"."""
    numbers = {
        int(number)
        for sample in samples
        if sample.classes is not None
        for number in np.flatnonzero(np.bincount(sample.classes[sample.reviewed]))
    }
    return {n: names[n - 1] if n <= len(names) else f"Class {n}" for n in sorted(numbers - {0})}


def renumbered(samples: Sequence[Sample], present: dict[int, str], classes: Sequence[str]) -> list[Sample]:
    """The samples with their classes numbered as in `classes`, from 1. Any other class becomes unknown."""
    if len(classes) < 2:
        return [replace(sample, classes=None) for sample in samples]
    numbers = np.zeros(MAX_CLASSES + 1, np.uint8)
    for number, name in present.items():
        numbers[number] = classes.index(name) + 1 if name in classes else 0
    return [each if each.classes is None else replace(each, classes=numbers[each.classes]) for each in samples]


def read_for_head(folder: Path, mpp: float | None, card: HeadCard) -> tuple[list[Sample], tuple[str, ...]]:
    """Samples to score a head on, and the classes that number theirs: the head's, and then any that it lacks."""
    require_kind(folder, card.kind)
    samples = read_samples(folder, mpp)
    present = classes_present(samples, class_names(folder) or card.classes)
    classes = tuple(dict.fromkeys([*card.classes, *present.values()]))[:MAX_CLASSES] if len(card.classes) > 1 else ()
    return renumbered(samples, present, classes), classes
