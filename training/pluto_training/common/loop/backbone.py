"""Running a frozen backbone under a head that is being trained."""

from collections.abc import Sequence

import torch

from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.encoder.int8 import backbone_to_int8
from napari_pluto.models.backbone.starting_weights import INT8_BACKBONES
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.runtime.device import gains_from_int8, has_bfloat16


def require_blocks(backbone: Backbone, blocks: Sequence[int]) -> None:
    if max(blocks) > backbone.depth:
        raise PlutoError(f"{backbone.record.id} has only {backbone.depth} blocks. Name earlier ones in the recipe.")


def speed_up(
    backbone: Backbone, blocks: Sequence[int], device: torch.device, patch_size: int, window: int | None = None
) -> None:
    """Cut it after these blocks, and move it to the device in the fastest precision there."""
    require_blocks(backbone, blocks)
    backbone.fuse(max(blocks))
    backbone.for_training_on(device).set_precision(torch.bfloat16 if has_bfloat16(device) else torch.float32)
    if gains_from_int8(device) and backbone.record.id in INT8_BACKBONES:
        backbone_to_int8(backbone, patch_size, window)


def autocast_on(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
