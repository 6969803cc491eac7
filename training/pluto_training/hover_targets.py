"""The maps that a HoVer head should give, and its loss against them."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import label
from skimage.segmentation import find_boundaries
from torch import Tensor
from torch.nn import functional

from napari_pluto.arrays import Floats, Labels
from napari_pluto.models.hover import DEPTH, FOREGROUND, HORIZONTAL, VERTICAL


def hover_targets(instances: Labels) -> Floats:
    """(4, H, W): foreground, offsets from each nucleus's centre (-1 to 1), and depth within it (0 to 1)."""
    instances = label(instances, connectivity=1)
    targets = np.zeros((4, *instances.shape), np.float32)
    rows, columns = np.nonzero(instances)
    ids = instances[rows, columns]
    if not len(ids):
        return targets

    def over_largest(values: Floats) -> Floats:
        largest = np.full(ids.max() + 1, 1e-6)
        np.maximum.at(largest, ids, np.abs(values))
        return values / largest[ids]

    sizes = np.bincount(ids).clip(min=1)
    targets[FOREGROUND, rows, columns] = 1
    for channel, positions in ((HORIZONTAL, columns), (VERTICAL, rows)):
        targets[channel, rows, columns] = over_largest(positions - (np.bincount(ids, positions) / sizes)[ids])
    interior = (instances > 0) & ~find_boundaries(instances, mode="inner")
    targets[DEPTH, rows, columns] = over_largest(ndimage.distance_transform_edt(interior)[rows, columns] + 0.5)
    return targets


def hover_losses(maps: Tensor, targets: Tensor, reviewed: Tensor) -> dict[str, Tensor]:
    """The terms to add up. Maps and targets are (B, 4, H, W); only `reviewed` (B, H, W) pixels count."""
    logits, nuclear = maps[:, FOREGROUND], targets[:, FOREGROUND]
    inside = (nuclear * reviewed)[:, None]
    probability = logits.sigmoid() * reviewed
    error = (maps - targets)[:, [HORIZONTAL, VERTICAL]]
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


def twin_loss(maps: Tensor, twins: int, shift: Sequence[int]) -> Tensor:
    """How far the maps of the same tissue differ when the patch grid falls elsewhere."""
    if not twins:
        return maps.new_zeros(())
    (down, across), (height, width) = shift, maps.shape[-2:]
    chances = maps[:, [FOREGROUND, DEPTH]].sigmoid()
    difference = chances[:twins, :, down:, across:] - chances[-twins:, :, : height - down, : width - across]
    # At a crop's edge, one twin sees what the other cannot.
    return 8 * (difference[..., 4:-4, 4:-4] ** 2).mean()


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
