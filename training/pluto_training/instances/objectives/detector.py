"""Batches for Mask R-CNN and Mask2Former: crops with a mask for each object. The losses are the heads' own."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from skimage.measure import label
from torch import Tensor, nn

from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.card import DetectorSettings, HeadCard
from napari_pluto.models.instances.detector import UNKNOWN_CLASS, Truth
from napari_pluto.models.instances.feature_pyramid import STRIDES
from pluto_training.instances.augmentation.crops import FINE, INNER, Crop, Crops
from pluto_training.instances.objectives.objective import Objective, Sources
from pluto_training.instances.recipe import InstanceRecipe

_LEAST_PIXELS = 8
"""A smaller piece of an object, at a crop's edge, is left out of the loss."""


class Batch(NamedTuple):
    pixels: Tensor  # (B, 3, S, S)
    truths: list[Truth]


class DetectorBatches:
    """A batch depends on the seed and the step alone, which makes resuming exact."""

    def __init__(self, card: HeadCard, sources: Sources, recipe: InstanceRecipe) -> None:
        assert isinstance(card.network, DetectorSettings)
        self._crops, self._schedule = Crops(sources, card.mpp, recipe.augmentation), recipe.schedule
        self._has_classes = len(card.classes) > 1
        multiple = math.lcm(STRIDES[-1], card.patch_size)
        self._side = math.ceil((recipe.crop or card.network.window + 2 * card.network.margin) / multiple) * multiple

    def __getitem__(self, step: int) -> Batch:
        random = np.random.default_rng([self._schedule.seed, step])
        crops = self._crops.draw([self._side] * self._schedule.batch_size, random)
        pixels = torch.from_numpy(np.stack([crop.pixels for crop in crops])).permute(0, 3, 1, 2) / 255
        return Batch(pixels, [_truth(crop, self._has_classes, random) for crop in crops])


def objective(
    head: nn.Module, backbone: Backbone, card: HeadCard, sources: Sources, recipe: InstanceRecipe
) -> Objective:
    return Objective(DetectorBatches(card, sources, recipe), lambda model, batch: model(backbone, *batch))


def _truth(crop: Crop, has_classes: bool, random: Generator) -> Truth:
    # Each fine pixel in turn stands for its block, or the masks would sit off centre.
    row, column = random.integers(FINE, size=2)
    instances, classes, reviewed = (
        each[INNER][row::FINE, column::FINE] for each in (crop.instances, crop.classes, crop.reviewed)
    )
    # An object and its mirror image share an id, and are two objects unless they touch.
    pieces = label(instances * reviewed)
    ids, first_pixels, sizes = np.unique(pieces, return_index=True, return_counts=True)
    kept = (ids > 0) & (sizes >= _LEAST_PIXELS)
    reviewed = reviewed & ~np.isin(pieces, ids[(ids > 0) & ~kept])
    numbers = classes.ravel()[first_pixels[kept]].astype(np.int64)
    wanted = np.where(numbers > 0, numbers - 1, UNKNOWN_CLASS) if has_classes else np.zeros_like(numbers)
    return Truth(*map(torch.from_numpy, (pieces == ids[kept, None, None], wanted, reviewed)))
