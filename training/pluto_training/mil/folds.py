"""Cross-validation folds that keep each patient together and hold every class."""

from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import count_of, option

DEFAULT_FOLDS = 5
_ATTEMPTS = 20


def assign_folds(
    labels: Labels,
    groups: Labels,
    classes: Sequence[str],
    folds: int | None,
    seed: int = 0,
    unit: str = "patient",
    progress: Progress = SILENT,
) -> Labels:
    """Each slide's fold, from 0. By default there are 5 folds, or as many as the rarest class can fill."""
    support = [len(np.unique(groups[labels == number])) for number in range(len(classes))]
    wanted = folds or min(DEFAULT_FOLDS, max(2, min(support)))
    if rare := [(name, count) for name, count in zip(classes, support, strict=True) if count < wanted]:
        counts = ", ".join(f"'{name}' has only {count_of(count, unit)}" for name, count in rare)
        cure = f"Give {option('folds', min(support))}, or add" if min(support) > 1 else "Correct the labels, or add"
        raise PlutoError(f"Some of the {wanted} folds would lack a class: {counts}. {cure} {unit}s.")
    for count in [folds] if folds else range(wanted, 1, -1):
        # The splitter is greedy, so one shuffle can leave a fold without a class where another does not.
        for attempt in range(_ATTEMPTS):
            assigned = _split(labels, groups, count, seed + attempt)
            held = np.zeros((count, len(classes)), bool)
            held[assigned, labels] = True
            if held.all():
                if not folds and count < DEFAULT_FOLDS:
                    progress.warn(f"There are too few {unit}s for {DEFAULT_FOLDS} folds: using {count}.")
                return assigned
    gaps = ", ".join(f"fold {fold + 1} has no '{classes[number]}'" for fold, number in np.argwhere(~held))
    raise PlutoError(f"With each {unit} kept in one fold, {gaps}. Lower {option('folds')}, or add {unit}s.")


def _split(labels: Labels, groups: Labels, count: int, seed: int) -> Labels:
    # Renumbering the groups is the shuffle: some versions of scikit-learn lose the stratification in their own.
    shuffled = np.random.default_rng(seed).permutation(int(groups.max()) + 1)[groups]
    assigned = np.empty(len(labels), np.int64)
    for fold, (_, held_out) in enumerate(StratifiedGroupKFold(count).split(labels, labels, shuffled)):
        assigned[held_out] = fold
    return assigned
