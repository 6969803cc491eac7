"""From a HoVer head's maps to one id a nucleus. Every threshold is absolute, so tiles agree."""

import numpy as np
import torch
from scipy import ndimage
from skimage.morphology import reconstruction
from skimage.segmentation import watershed
from torch import Tensor
from torch.nn import functional

from napari_pluto.arrays import Floats, Labels
from napari_pluto.models.cards import WatershedSettings
from napari_pluto.models.hover import DEPTH, FOREGROUND, HORIZONTAL, VERTICAL

UPSAMPLING = 2
"""The maps are smooth, so outlines are drawn on a finer grid than the network's."""


def find_instances(maps: Tensor, settings: WatershedSettings, mpp: float) -> Labels:
    """(4, H, W) maps at `mpp` to (2H, 2W) ids, which need not be consecutive."""
    coarse = torch.stack([maps[FOREGROUND], maps[DEPTH] - settings.ridge_weight * _ridges(maps)])
    fine = functional.interpolate(coarse[None], scale_factor=UPSAMPLING, mode="bilinear")
    probability, height = fine[0].cpu().numpy()
    markers = _markers(coarse.cpu().numpy(), settings).repeat(UPSAMPLING, axis=0).repeat(UPSAMPLING, axis=1)
    labels = watershed(-height, markers, mask=probability > settings.foreground)
    return _without_small(labels, settings.min_area_um2 / (mpp / UPSAMPLING) ** 2)


def _markers(maps: Floats, settings: WatershedSettings) -> Labels:
    """The peaks that stand out. A plain threshold would merge crowded nuclei and shatter pale ones."""
    probability, height = maps
    height = np.where(probability > settings.foreground, height.clip(min=0), np.float32(-1))
    lowered = height - np.float32(settings.prominence)
    # Lowered, a peak is buried only by a higher one that no deep valley parts it from.
    peaks = (reconstruction(lowered, height) <= lowered) & (height > settings.peak)
    return ndimage.label(peaks, np.ones((3, 3)))[0]


def _ridges(maps: Tensor) -> Tensor:
    """The horizontal and vertical maps rise across a nucleus, and fall sharply where the next begins."""
    padded = functional.pad(maps[None, [HORIZONTAL, VERTICAL]], (1, 1, 1, 1), mode="replicate")[0]
    across = padded[0, 1:-1, :-2] - padded[0, 1:-1, 2:]
    down = padded[1, :-2, 1:-1] - padded[1, 2:, 1:-1]
    return torch.maximum(across, down).clamp(min=0)


def _without_small(labels: Labels, min_pixels: float) -> Labels:
    sizes = np.bincount(labels.ravel())
    return np.where(sizes >= min_pixels, np.arange(len(sizes), dtype=np.int32), np.int32(0))[labels]
