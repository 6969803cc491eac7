"""What Mask R-CNN and Mask2Former have in common: both give a list of masks for a window, and learn from one."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from napari_pluto.errors import Check
from napari_pluto.models.backbone import Backbone
from napari_pluto.models.cards import DetectorSettings

STRIDES = (4, 8, 16, 32)
UNKNOWN_CLASS = -1


class Detections(NamedTuple):
    """The objects of one window. Their masks may overlap."""

    masks: Tensor  # (N, H, W), from 0 to 1
    scores: Tensor  # (N,)
    classes: Tensor  # (N,), from 0


class Truth(NamedTuple):
    """The labels of one crop."""

    masks: Tensor  # (N, H, W), boolean
    classes: Tensor  # (N,), from 0, or UNKNOWN_CLASS
    reviewed: Tensor  # (H, W), boolean


class Detector(nn.Module, ABC):
    """Pixels are (B, 3, H, W) from 0 to 1. Their sides are multiples of the last stride and of the patch size."""

    settings: DetectorSettings
    patch_size: int
    class_count: int

    @abstractmethod
    def forward(self, backbone: Backbone, pixels: Tensor, truths: list[Truth]) -> dict[str, Tensor]:
        """The terms of the loss, to which only reviewed pixels add."""

    @abstractmethod
    def detect(self, backbone: Backbone, pixels: Tensor, check: Check) -> list[Detections]:
        """The objects of each image that reach the settings' `min_score`."""


def class_loss(logits: Tensor, wanted: Tensor, objects: slice) -> Tensor:
    """Each row's cross entropy. A row that wants UNKNOWN_CLASS is right with any of the columns `objects`."""
    chances = logits.float().log_softmax(dim=1)
    named = chances.gather(1, wanted.clamp(min=0)[:, None])[:, 0]
    return -torch.where(wanted == UNKNOWN_CLASS, chances[:, objects].logsumexp(dim=1), named)
