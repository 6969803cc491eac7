"""What Mask R-CNN and Mask2Former have in common: both give a list of masks for a window, and learn from one."""

from abc import ABC, abstractmethod
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from napari_pluto.errors import Check
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.adapter import ViTAdapter
from napari_pluto.models.instances.card import DetectorSettings
from napari_pluto.models.instances.feature_pyramid import STRIDES, PlainPyramid
from napari_pluto.models.runtime.fallback import require_finite

UNKNOWN_CLASS = -1
NO_OBJECT = -2


class Detections(NamedTuple):
    """The objects of one window. Their masks may overlap."""

    masks: Tensor  # (N, H, W), from 0 to 1
    scores: Tensor  # (N,)
    classes: Tensor  # (N,), from 0


class Truth(NamedTuple):
    """The labels of one crop."""

    masks: Tensor  # (N, H, W), boolean, within `reviewed`
    classes: Tensor  # (N,), from 0, or UNKNOWN_CLASS
    reviewed: Tensor  # (H, W), boolean


class Detector(nn.Module, ABC):
    """Pixels are (B, 3, H, W) from 0 to 1. Their sides are multiples of the last stride and of the patch size."""

    CLASS_LAYER = "classify.classes."
    """Its weights have a row for each class."""

    def __init__(self, settings: DetectorSettings, patch_size: int, token_width: int, class_count: int) -> None:
        super().__init__()
        self.settings, self.patch_size, self.class_count = settings, patch_size, class_count
        self.pyramid = (ViTAdapter if settings.pyramid == "adapter" else PlainPyramid)(
            settings, patch_size, token_width
        )
        self.foreground = nn.Conv2d(settings.width, 1, 1)

    def forward(self, backbone: Backbone, pixels: Tensor, truths: list[Truth]) -> dict[str, Tensor]:
        """The terms of the loss, to which only reviewed pixels add."""
        # The adapter learns through the backbone, and a CPU's fused attention is slow to go back through.
        with sdpa_kernel(SDPBackend.MATH) if pixels.is_cpu else nullcontext():
            maps = self.pyramid(backbone, pixels, lambda: None)
        # Neither original has this term. It teaches the maps while proposals or queries are still random.
        reviewed = torch.stack([truth.reviewed for truth in truths])[:, None].float()
        inside = torch.stack([truth.masks.any(dim=0) for truth in truths])[:, None].float()
        weights, wanted = (functional.avg_pool2d(each, STRIDES[0]) for each in (reviewed, inside))
        foreground = mask_loss(self.foreground(maps[0]), wanted / weights.clamp(min=1e-6), weights)
        return {"foreground": foreground, **self.losses_from_maps(maps, truths)}

    def detect(self, backbone: Backbone, pixels: Tensor, check: Check) -> list[Detections]:
        """The objects of each image that reach the settings' `min_score`."""
        maps = [require_finite(each) for each in self.pyramid(backbone, pixels, check)]
        check()
        found = self.detect_in_maps(maps)
        for each in found:
            require_finite(each.masks)
        return found

    @abstractmethod
    def losses_from_maps(self, maps: list[Tensor], truths: list[Truth]) -> dict[str, Tensor]: ...

    @abstractmethod
    def detect_in_maps(self, maps: list[Tensor]) -> list[Detections]: ...


class Classifier(nn.Module):
    """The logit of any object, then one for each class. Apart, so that new classes leave a trained head's objects."""

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.presence, self.classes = nn.Linear(width, 1), nn.Linear(width, class_count)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.presence(features), self.classes(features)], dim=-1).float()


def mask_loss(logits: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    errors = functional.binary_cross_entropy_with_logits(logits.float(), wanted, weights, reduction="sum")
    return errors / weights.sum().clamp(min=1)


def class_losses(logits: Tensor, wanted: Tensor) -> Tensor:
    """Each row's cross entropy, from a `Classifier`. UNKNOWN_CLASS is right with any class."""
    is_object = (wanted != NO_OBJECT).float()
    presence = functional.binary_cross_entropy_with_logits(logits[:, 0], is_object, reduction="none")
    known = wanted.clamp(min=UNKNOWN_CLASS)
    return presence + functional.cross_entropy(logits[:, 1:], known, ignore_index=UNKNOWN_CLASS, reduction="none")


def scores_and_classes(logits: Tensor) -> tuple[Tensor, Tensor]:
    """How sure each row is of any object, and its likeliest class."""
    require_finite(logits)
    return logits[..., 0].sigmoid(), logits[..., 1:].argmax(dim=-1)
