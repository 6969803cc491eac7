"""Instance segmentation scores, in plain numpy."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_pluto.arrays import Floats, Labels, Mask

_Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class _Overlaps:
    """Each object's size by id, with 0 for the background, and a row for each true and found object that overlap."""

    true_sizes: _Integers
    found_sizes: _Integers
    true_of: _Integers
    found_of: _Integers
    shared: _Integers


def instance_scores(truth: Labels, found: Labels, reviewed: Mask | None = None) -> dict[str, float]:
    """PQ (Kirillov et al., 2019) and F1 at an IoU above 0.5, AJI (Kumar et al., 2017), pixel Dice and IoU.

    `sq`, the matches' mean IoU, is there only if there are any.
    """
    counted = (truth > 0) | (found > 0)
    if reviewed is not None:
        counted &= reviewed
    if not counted.any():
        return dict.fromkeys(("pq", "aji", "dice", "iou", "f1"), 1.0)
    pairs = _overlaps(_renumber(truth[counted]), _renumber(found[counted]))
    true_sizes, found_sizes, shared = pairs.true_sizes, pairs.found_sizes, pairs.shared
    unions = true_sizes[pairs.true_of] + found_sizes[pairs.found_of] - shared
    ious = shared / unions

    matched = ious > 0.5
    half_count = (len(true_sizes) + len(found_sizes) - 2) / 2
    best = _best_rows(pairs.true_of, ious)
    unpaired = np.delete(true_sizes, pairs.true_of[best]).sum() + np.delete(found_sizes, pairs.found_of[best]).sum()
    return {
        "pq": float(ious[matched].sum() / half_count),
        "aji": float(shared[best].sum() / (unions[best].sum() + unpaired)),
        "dice": float(2 * shared.sum() / (true_sizes.sum() + found_sizes.sum())),
        "iou": float(shared.sum() / counted.sum()),
        "f1": float(matched.sum() / half_count),
    } | ({"sq": float(ious[matched].mean())} if matched.any() else {})


def object_matches(truth: Labels, found: Labels, reviewed: Mask) -> tuple[Floats, Floats]:
    """Each true and then each found object's centre, as row and column, and its IoU with its match, or 0.

    The mean of these IoUs is PQ, and the share above 0 is F1.
    """
    counted = reviewed & ((truth > 0) | (found > 0))
    if not counted.any():
        return np.zeros((0, 2)), np.zeros(0)
    true_ids, found_ids = _renumber(truth[counted]), _renumber(found[counted])
    pairs = _overlaps(true_ids, found_ids)
    ious = pairs.shared / (pairs.true_sizes[pairs.true_of] + pairs.found_sizes[pairs.found_of] - pairs.shared)
    sides = ((true_ids, pairs.true_of, pairs.true_sizes), (found_ids, pairs.found_of, pairs.found_sizes))
    centres = [[np.bincount(ids, axis)[1:] / sizes[1:] for axis in np.nonzero(counted)] for ids, _, sizes in sides]
    matches = [np.bincount(of, ious * (ious > 0.5), len(sizes))[1:] for _, of, sizes in sides]
    return np.concatenate(centres, axis=1).T, np.concatenate(matches)


def mean_scores(scores: Iterable[dict[str, float]]) -> dict[str, float]:
    """Each score's mean over the rows that have it."""
    columns = defaultdict(list)
    for row in scores:
        for name, value in row.items():
            columns[name].append(value)
    return {name: float(np.mean(values)) for name, values in columns.items()}


def class_layers(instances: Labels, classes: Labels, count: int) -> list[Labels]:
    """The instances of each class, from a map that gives each pixel's class, 1 to `count`."""
    return [np.where(classes == number, instances, 0) for number in range(1, count + 1)]


def class_scores(
    truth: Sequence[Labels], found: Sequence[Labels], names: Sequence[str], reviewed: Mask | None = None
) -> dict[str, float]:
    """`pq_<name>` from one layer of instances a class, and their mean, `mpq`.

    As in PanNuke's evaluation, a class that the truth lacks has no score, whatever was found.
    """
    scores = {
        f"pq_{name}": instance_scores(true_layer, found_layer, reviewed)["pq"]
        for name, true_layer, found_layer in zip(names, truth, found, strict=True)
        if (true_layer if reviewed is None else true_layer[reviewed]).any()
    }
    return scores | {"mpq": float(np.mean(list(scores.values())))} if scores else {}


def merge_layers(layers: Sequence[Labels]) -> Labels:
    """One map of all instances. Layers may use the same ids, and a later one covers an earlier one."""
    merged = np.zeros(layers[0].shape, np.int32)
    for layer in layers:
        merged[layer > 0] = _renumber(layer[layer > 0]) + merged.max()
    return merged


def pannuke_image_scores(truth: Sequence[Labels], found: Sequence[Labels], names: Sequence[str]) -> dict[str, float]:
    """`bpq`, which ignores classes, and the `class_scores`. An image with no true nucleus has no scores."""
    scores = class_scores(truth, found, names)
    return {"bpq": instance_scores(merge_layers(truth), merge_layers(found))["pq"]} | scores if scores else {}


def pannuke_scores(images: Sequence[dict[str, float]], tissues: Sequence[str]) -> dict[str, float]:
    """Gamper et al. (2020): bPQ and mPQ are averaged in each tissue and then over tissues, a class's PQ over images."""
    by_tissue = mean_scores(tissue_scores(images, tissues).values())
    return mean_scores(images) | {name: by_tissue[name] for name in ("bpq", "mpq") if name in by_tissue}


def tissue_scores(images: Sequence[dict[str, float]], tissues: Sequence[str]) -> dict[str, dict[str, float]]:
    grouped = defaultdict(list)
    for scores, tissue in zip(images, tissues, strict=True):
        grouped[tissue].append(scores)
    return {tissue: mean_scores(grouped[tissue]) for tissue in sorted(grouped)}


def glas_sums(truth: Labels, found: Labels) -> dict[str, float]:
    """One image's part in `pool_glas`: counts, and each side's area with its area-weighted Dice and distance.

    An object's partner is the one that overlaps it most. With none, its Dice is 0 and its distance is to the nearest.
    """
    truth, found = _renumber(truth), _renumber(found)
    pairs = _overlaps(truth, found)
    dice = 2 * pairs.shared / (pairs.true_sizes[pairs.true_of] + pairs.found_sizes[pairs.found_of])
    best = _best_rows(pairs.found_of, pairs.shared)
    hit = pairs.true_of[best][2 * pairs.shared[best] >= pairs.true_sizes[pairs.true_of[best]]]
    sums = {
        "hits": float(len(hit)),
        "invented": float(found.max() - len(hit)),
        "missed": float(truth.max() - len(np.unique(hit))),
    }
    for side, own, other, sizes, own_of, other_of in (
        ("true", truth, found, pairs.true_sizes, pairs.true_of, pairs.found_of),
        ("found", found, truth, pairs.found_sizes, pairs.found_of, pairs.true_of),
    ):
        best = _best_rows(own_of, pairs.shared)
        partners = dict(zip(own_of[best].tolist(), other_of[best].tolist(), strict=True))
        sums[f"{side}_area"] = float(sizes.sum())
        sums[f"{side}_dice"] = float(sizes[own_of[best]] @ dice[best])
        sums[f"{side}_hausdorff"] = float(sizes[1:] @ _hausdorff_distances(own, other, partners))
    return sums


def pool_glas(images: Iterable[dict[str, float]]) -> dict[str, float]:
    """Sirinukunwattana et al. (2017): the objects of all images are pooled. `object_hausdorff` is in pixels."""
    sums = mean_scores(images)
    sides = [side for side in ("true", "found") if sums[f"{side}_area"]]
    if not sides:
        return {"object_f1": 1.0, "object_dice": 1.0, "object_hausdorff": 0.0}
    return {"object_f1": 2 * sums["hits"] / (2 * sums["hits"] + sums["invented"] + sums["missed"])} | {
        f"object_{name}": float(np.mean([sums[f"{side}_{name}"] / sums[f"{side}_area"] for side in sides]))
        for name in ("dice", "hausdorff")
    }


def _hausdorff_distances(own: Labels, other: Labels, partners: dict[int, int]) -> Floats:
    """From each of one map's objects to its partner in the other, or else to the nearest there.

    The challenge leaves the distance to an empty map open. It is the image's diagonal here, which none can exceed.
    """
    own_boxes, other_boxes = _boxes(own), _boxes(other)
    distances = np.full(len(own_boxes), math.hypot(*own.shape))
    for index, box in enumerate(own_boxes):
        # No distance is less than the gap between the boxes' like sides, which rules out most candidates.
        at_least = np.abs(other_boxes - box).max(axis=1)
        for candidate in [partners[index + 1] - 1] if index + 1 in partners else np.argsort(at_least):
            if at_least[candidate] >= distances[index]:
                break
            top, left = np.minimum(box, other_boxes[candidate])[:2]
            bottom, right = np.maximum(box, other_boxes[candidate])[2:]
            first, second = own[top:bottom, left:right] == index + 1, other[top:bottom, left:right] == candidate + 1
            distance = max(ndimage.distance_transform_edt(~a)[b].max() for a, b in ((first, second), (second, first)))
            distances[index] = min(distances[index], distance)
    return distances


def _boxes(ids: Labels) -> _Integers:
    """(N, 4): top, left, bottom and right of the ids 1 to N."""
    boxes = [(rows.start, columns.start, rows.stop, columns.stop) for rows, columns in ndimage.find_objects(ids)]
    return np.array(boxes, int).reshape(-1, 4)


def _overlaps(true_ids: Labels, found_ids: Labels) -> _Overlaps:
    true_sizes, found_sizes = np.bincount(true_ids.ravel()), np.bincount(found_ids.ravel())
    true_sizes[0] = found_sizes[0] = 0
    both = (true_ids > 0) & (found_ids > 0)
    pairs, shared = np.unique(true_ids[both] * len(found_sizes) + found_ids[both], return_counts=True)
    true_of, found_of = np.divmod(pairs, len(found_sizes))
    return _Overlaps(true_sizes, found_sizes, true_of, found_of, shared)


def _best_rows(ids: _Integers, values: _Integers | Floats) -> _Integers:
    """For each id, the first of its rows with the largest value."""
    order = np.argsort(-values, kind="stable")
    return order[np.unique(ids[order], return_index=True)[1]]


def _renumber(ids: Labels) -> Labels:
    """Consecutive ids, with 0 kept for the background."""
    return np.unique(np.append(ids, [0]), return_inverse=True)[1][:-1].reshape(ids.shape)
