"""A HoVer head's batches. A batch depends on the seed and the step alone, which makes resuming exact."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pluto.arrays import Floats
from napari_pluto.models.cards import HoverSettings
from pluto_training.crops import CONTEXT, FINE, Crop, Crops, at_pixels
from pluto_training.hover_targets import between_objects, hover_targets
from pluto_training.objective import Sources
from pluto_training.recipe import InstanceRecipe

_TWIN_REACH = 16
_BETWEEN_WEIGHT = 3
_LAG = 16
"""Steps between two uses of a crop."""


class Batch(NamedTuple):
    """Labels are at the head's stride."""

    pixels: Tensor  # (B, 3, S, S)
    targets: Tensor  # (B, 4, S, S)
    reviewed: Tensor  # (B, S, S), how much each pixel counts
    classes: Tensor  # (B, S, S)
    twins: int
    """The last this many crops repeat the first ones, from `shift` further down and across."""
    shift: Sequence[int]
    seam: Sequence[int]
    """The row and column at which attention windows meet."""
    step: int


class HoverBatches:
    """Each step's new crops. If crops are reused, they are only a part of what the step learns from."""

    def __init__(self, sources: Sources, recipe: InstanceRecipe) -> None:
        assert isinstance(recipe.network, HoverSettings)
        self._recipe, self._network = recipe, recipe.network
        self._crops = Crops(sources, recipe.mpp, recipe.augmentation)
        self.steps_kept = (recipe.augmentation.reuse - 1) * _LAG
        """How long after its own step a crop is last used."""

    def __getitem__(self, step: int) -> Batch:
        schedule, augmentation = self._recipe.schedule, self._recipe.augmentation
        random = np.random.default_rng([schedule.seed, step])
        window, stride = self._network.window, self._network.stride
        side = max(1, (self._recipe.crop or window) // window) * window
        count = max(1, schedule.batch_size // augmentation.reuse)
        twins = int(augmentation.twins * count) if augmentation.reuse == 1 else 0
        sides = [side + _TWIN_REACH] * twins + [side] * (count - 2 * twins)
        crops = [self._labelled(crop) for crop in self._crops.draw(sides, random)]
        down, across = random.integers(_TWIN_REACH // stride, size=2).tolist()

        def view(crop: tuple[NDArray[Any], ...], row: int, column: int) -> list[NDArray[Any]]:
            """`row` and `column` are cells of the maps."""
            return [
                part[..., row * unit :, column * unit :][..., : side * unit // stride, : side * unit // stride]
                for part, unit in zip(crop, (stride, 1, 1, 1), strict=True)
            ]

        views = [view(crop, 0, 0) for crop in crops] + [view(crop, down, across) for crop in crops[:twins]]
        pixels, targets, reviewed, classes = (torch.from_numpy(np.stack(part)) for part in zip(*views, strict=True))
        seam = random.integers(window, size=2).tolist() if augmentation.window_seams else (0, 0)
        return Batch(pixels / 255, targets, reviewed, classes, twins, (down, across), (seam[0], seam[1]), step)

    def steps_to_reuse(self, step: int) -> list[int]:
        """The earlier steps whose crops this one learns from too."""
        return list(range(step - _LAG, max(0, step - self.steps_kept - 1), -_LAG))

    def _labelled(self, crop: Crop) -> tuple[NDArray[Any], ...]:
        """Pixels, targets, weights and classes. Targets are drawn twice as fine as the maps, and then averaged."""
        stride, rim_um = self._network.stride, self._network.rim_um
        instances, weights = crop.instances[::stride, ::stride], crop.reviewed[::stride, ::stride].astype(np.float32)
        rim = rim_um and rim_um / self._recipe.mpp * FINE / stride
        inner = slice(CONTEXT * FINE // stride, -CONTEXT * FINE // stride)
        targets = _shrink(hover_targets(instances, rim)[:, inner, inner])
        weights = np.floor(_shrink(weights[inner, inner]))
        if rim:
            is_between = between_objects(instances, max(1, round(rim / 2)))[inner, inner]
            weights *= 1 + (_BETWEEN_WEIGHT - 1) * _shrink(is_between.astype(np.float32))
        classes = at_pixels(crop.classes * (crop.instances > 0))[::stride, ::stride].astype(np.uint8)
        return crop.pixels.transpose(2, 0, 1), targets, weights, classes


def _shrink(fine: Floats) -> Floats:
    blocks = [fine[..., row::FINE, column::FINE] for row in range(FINE) for column in range(FINE)]
    return np.mean(blocks, axis=0)
