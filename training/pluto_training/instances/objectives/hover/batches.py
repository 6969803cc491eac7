"""A HoVer head's batches. A batch depends on the seed and the step alone, which makes resuming exact."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from napari_pluto.arrays import Floats
from napari_pluto.models.instances.card import HoverSettings
from napari_pluto.models.instances.hover import HORIZONTAL, VERTICAL
from pluto_training.instances.augmentation.crops import CONTEXT, FINE, Crop, Crops, at_pixels
from pluto_training.instances.objectives.hover.targets import between_objects, hover_targets
from pluto_training.instances.objectives.objective import Sources
from pluto_training.instances.recipe import InstanceRecipe

_TWIN_REACH = 16
_BETWEEN_WEIGHT = 3
_LAG = 16
"""Steps between two uses of a crop."""
_FLIPS = [(down, across, turn) for down, across in ((1, 1), (-1, -1), (1, -1), (-1, 1)) for turn in (False, True)]
_Labelled = tuple[NDArray[Any], ...]
"""Pixels, targets, weights and classes."""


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
        crops = self._draw({side + _TWIN_REACH: twins, side: count - 2 * twins}, random)
        down, across = random.integers(_TWIN_REACH // stride, size=2).tolist()

        def view(crop: _Labelled, row: int, column: int) -> list[NDArray[Any]]:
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

    def _draw(self, counts: dict[int, int], random: Generator) -> list[_Labelled]:
        """So many crops of each side."""
        copies = self._recipe.augmentation.copies
        sides = [side for side, count in counts.items() for _ in range(0, count, copies)]
        drawn: dict[int, list[_Labelled]] = {side: [] for side in counts}
        for side, crop in zip(sides, self._crops.draw(sides, random, copies), strict=True):
            labels = self._labels(crop)
            for number, pixels in enumerate((crop.pixels, *crop.restained)):
                drawn[side].append(_flipped((pixels.transpose(2, 0, 1), *labels), *_FLIPS[number]))
        return [crop for side, count in counts.items() for crop in drawn[side][:count]]

    def _labels(self, crop: Crop) -> tuple[NDArray[Any], ...]:
        """Targets, weights and classes. Targets are drawn twice as fine as the maps, and then averaged."""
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
        return targets, weights, classes


def _flipped(crop: _Labelled, down: int, across: int, is_transposed: bool) -> _Labelled:
    """`down` and `across` are -1 to reverse that axis, whose offsets then change their sign."""
    pixels, targets, weights, classes = (part[..., ::down, ::across] for part in crop)
    targets = targets.copy()
    targets[VERTICAL] *= down
    targets[HORIZONTAL] *= across
    if not is_transposed:
        return pixels, targets, weights, classes
    targets[[HORIZONTAL, VERTICAL]] = targets[[VERTICAL, HORIZONTAL]]
    return tuple(part.swapaxes(-1, -2) for part in (pixels, targets, weights, classes))


def _shrink(fine: Floats) -> Floats:
    blocks = [fine[..., row::FINE, column::FINE] for row in range(FINE) for column in range(FINE)]
    return np.mean(blocks, axis=0)
