"""Which patches are hidden. Both masks are of the step's patches, so their scale changes with the patch size."""

import numpy as np
from numpy.random import Generator

from napari_pluto.arrays import Labels, Mask
from pluto_training.pretraining.recipe import Losses


def ibot_mask(grid: int, losses: Losses, random: Generator) -> Mask:
    """A flat (grid²,) mask that hides blocks of several sizes. For some views it hides nothing."""
    mask = np.zeros((grid, grid), bool)
    wanted = max(1, round(random.uniform(*losses.ibot_ratios) * grid**2)) * (random.random() < losses.ibot_share)
    while lacking := wanted - int(mask.sum()):
        area = int(random.integers(1, lacking + 1))
        height = int(np.clip(np.sqrt(area * np.exp(random.uniform(-1, 1))), 1, min(grid, area)))
        width = min(grid, area // height)
        top, left = random.integers(grid - height + 1), random.integers(grid - width + 1)
        mask[top : top + height, left : left + width] = True
    return mask.ravel()


def mae_kept(grid: int, losses: Losses, random: Generator) -> Labels:
    """The places of the patches that the encoder is shown: at least one, and never all."""
    return random.permutation(grid**2)[: np.clip(round((1 - losses.mae_ratio) * grid**2), 1, grid**2 - 1)]
