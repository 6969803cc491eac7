"""Instance segmentation scores of one image, in plain numpy."""

from collections.abc import Iterable

import numpy as np

from napari_pluto.arrays import Labels, Mask


def instance_scores(truth: Labels, found: Labels, reviewed: Mask | None = None) -> dict[str, float]:
    """PQ (Kirillov et al., 2019) and F1 at an IoU above 0.5, AJI (Kumar et al., 2017), pixel Dice and IoU."""
    counted = (truth > 0) | (found > 0)
    if reviewed is not None:
        counted &= reviewed
    if not counted.any():
        return dict.fromkeys(("pq", "aji", "dice", "iou", "f1"), 1.0)
    true_ids, found_ids = _renumber(truth[counted]), _renumber(found[counted])
    true_sizes, found_sizes = np.bincount(true_ids), np.bincount(found_ids)
    true_sizes[0] = found_sizes[0] = 0

    both = (true_ids > 0) & (found_ids > 0)
    pairs, shared = np.unique(true_ids[both] * len(found_sizes) + found_ids[both], return_counts=True)
    true_of, found_of = np.divmod(pairs, len(found_sizes))
    unions = true_sizes[true_of] + found_sizes[found_of] - shared
    ious = shared / unions

    matched = ious > 0.5
    half_count = (len(true_sizes) + len(found_sizes) - 2) / 2
    by_iou = np.argsort(-ious, kind="stable")
    best = by_iou[np.unique(true_of[by_iou], return_index=True)[1]]
    unpaired = np.delete(true_sizes, true_of[best]).sum() + np.delete(found_sizes, found_of[best]).sum()
    return {
        "pq": float(ious[matched].sum() / half_count),
        "aji": float(shared[best].sum() / (unions[best].sum() + unpaired)),
        "dice": float(2 * both.sum() / (true_sizes.sum() + found_sizes.sum())),
        "iou": float(both.mean()),
        "f1": float(matched.sum() / half_count),
    }


def mean_scores(scores: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(scores)
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def _renumber(ids: Labels) -> Labels:
    """Consecutive ids, with 0 kept for the background."""
    return np.unique(np.append(ids, 0), return_inverse=True)[1][:-1]
