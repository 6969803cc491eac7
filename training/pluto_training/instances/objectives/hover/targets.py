"""The maps that a HoVer head should give, and its loss against them."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import label
from torch import Tensor
from torch.nn import functional

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.models.instances.hover import DEPTH, FIRST_CLASS, FOREGROUND, HORIZONTAL, VERTICAL


def hover_targets(instances: Labels, rim: float | None = None) -> Floats:
    """(4, H, W): foreground, offsets from each object's centre (-1 to 1), and depth within it (0 to 1).

    With a `rim`, in pixels, offsets point to the nearest edge, and they and the depth level off that far in.
    """
    instances = label(instances, connectivity=1)
    targets = np.zeros((FIRST_CLASS, *instances.shape), np.float32)
    rows, columns = np.nonzero(instances)
    ids = instances[rows, columns]
    if not len(ids):
        return targets

    def over_largest(values: Floats) -> Floats:
        largest = np.full(ids.max() + 1, 1e-6)
        np.maximum.at(largest, ids, np.abs(values))
        return values / largest[ids]

    interior = _interior(instances)
    # With no edge in sight, the transform would measure to a corner.
    distances = np.ones(instances.shape) if interior.all() else ndimage.distance_transform_edt(interior) + 0.5
    targets[FOREGROUND, rows, columns] = 1
    targets[DEPTH, rows, columns] = depth = over_largest(distances[rows, columns].clip(max=rim or np.inf))
    sizes = np.bincount(ids).clip(min=1)
    for channel, axis, positions in ((HORIZONTAL, 1, columns), (VERTICAL, 0, rows)):
        if rim is None:
            offsets = over_largest(positions - (np.bincount(ids, positions) / sizes)[ids])
        else:
            offsets = -np.gradient(distances, axis=axis)[rows, columns] * (1 - depth)
        targets[channel, rows, columns] = offsets
    return targets


def _interior(instances: Labels) -> Mask:
    """The pixels of objects whose four neighbours are of the same object. Far quicker than `find_boundaries`."""
    padded, interior = np.pad(instances, 1, mode="edge"), instances > 0
    for neighbours in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
        interior &= neighbours == instances
    return interior


def between_objects(instances: Labels, reach: int) -> Mask:
    """The pixels that have two objects within `reach` pixels, where a small error merges them."""
    instances, side = label(instances, connectivity=1), 2 * reach + 1
    lowest = ndimage.minimum_filter(np.where(instances > 0, instances, instances.max() + 1), side)
    return ndimage.maximum_filter(instances, side) > lowest


def hover_losses(maps: Tensor, targets: Tensor, reviewed: Tensor) -> dict[str, Tensor]:
    """The terms to add up. Targets are (B, 4, H, W), and `reviewed` (B, H, W) is how much each pixel counts."""
    logits, nuclear = maps[:, FOREGROUND], targets[:, FOREGROUND]
    inside = (nuclear * reviewed)[:, None]
    probability = logits.sigmoid() * reviewed
    error = maps[:, HORIZONTAL : VERTICAL + 1] - targets[:, HORIZONTAL : VERTICAL + 1]
    across = _mean(error[:, :1].diff(dim=3) ** 2, inside[..., 1:] * inside[..., :-1])
    down = _mean(error[:, 1:].diff(dim=2) ** 2, inside[:, :, 1:] * inside[:, :, :-1])
    cross_entropy = functional.binary_cross_entropy_with_logits
    return {
        "foreground": _mean(cross_entropy(logits, nuclear, reduction="none"), reviewed),
        "dice": 1 - (2 * (probability * nuclear).sum() + 1) / (probability.sum() + inside.sum() + 1),
        "offsets": 1.5 * _mean((error**2).mean(dim=1, keepdim=True), inside),
        "offset_gradients": 1.5 * (across + down),
        "depth": 2 * _mean(cross_entropy(maps[:, DEPTH], targets[:, DEPTH], reduction="none"), reviewed)
        + _mean(torch.abs(maps[:, DEPTH].sigmoid() - targets[:, DEPTH]), inside[:, 0]),
    }


def class_loss(maps: Tensor, classes: Tensor, reviewed: Tensor) -> Tensor:
    """`classes` (B, H, W) counts from 1, and 0 is unknown. Rare classes weigh more, by the root of their rarity."""
    logits, known = maps[:, FIRST_CLASS:], reviewed * (classes > 0)
    wanted = (classes.long() - 1).clamp(min=0)
    sizes = known.new_zeros(logits.shape[1]).index_add_(0, wanted.flatten(), known.flatten())
    weights = known * (sizes.sum() / sizes.clamp(min=1)).sqrt()[wanted]
    return _mean(functional.cross_entropy(logits, wanted, reduction="none", label_smoothing=0.02), weights)


def twin_loss(maps: Tensor, twins: int, shift: Sequence[int]) -> Tensor:
    """How far the maps of the same tissue differ when the patch grid falls elsewhere."""
    (down, across), (height, width) = shift, maps.shape[-2:]
    chances = torch.stack([maps[:, FOREGROUND], maps[:, DEPTH]], dim=1).sigmoid()
    difference = chances[:twins, :, down:, across:] - chances[-twins:, :, : height - down, : width - across]
    # At a crop's edge, one twin sees what the other cannot.
    return 8 * (difference[..., 4:-4, 4:-4] ** 2).mean()


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
