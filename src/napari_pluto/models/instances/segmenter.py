"""A head on its backbone, ready to turn pixel arrays into instance maps."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.errors import Check
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.backbone.known_tokens import KnownTokens, Reading
from napari_pluto.models.backbone.starting_weights import INT8_BACKBONES
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.blank_fill import mirrored_into_fill
from napari_pluto.models.instances.calibration import to_int8
from napari_pluto.models.instances.card import HeadCard, read_card
from napari_pluto.models.instances.detector import Detector
from napari_pluto.models.instances.detector_windows import detect_in_windows
from napari_pluto.models.instances.found import Instances, vote_on_classes
from napari_pluto.models.instances.head_file import InstanceHead, load_head
from napari_pluto.models.instances.hover import (
    DEPTH,
    FOREGROUND,
    HORIZONTAL,
    VERTICAL,
    HoverHead,
    predict_maps,
    windows_at_once,
)
from napari_pluto.models.instances.watershed import find_instances
from napari_pluto.models.layers import fuse_norms
from napari_pluto.models.runtime.device import to_device
from napari_pluto.models.runtime.fallback import DeviceModel, Placement, load_on_device, require_finite
from napari_pluto.models.runtime.quality import BALANCED, Quality
from napari_pluto.progress import SILENT, Progress

NO_PADDING = ((0, 0), (0, 0))
Padding = tuple[tuple[int, int], tuple[int, int]]
"""Pixels (above, below), (left, right)."""
_FLIPS = ((), (0, 1), (0,), (1,))


class Segmenter(DeviceModel):
    """The one interface to every architecture. Its `batch` counts attention windows."""

    def __init__(self, backbone: Backbone, head: InstanceHead, card: HeadCard, quality: Quality = BALANCED) -> None:
        self.backbone, self.head, self.card, self.quality = backbone, head, card, quality
        device = next(head.parameters()).device
        super().__init__(device, windows_at_once(device))

    def maps(
        self,
        pixels: Pixels,
        padding: Padding = NO_PADDING,
        check: Check = lambda: None,
        known: KnownTokens | None = None,
    ) -> Tensor:
        """A HoVer head's (4, H, W) maps of pixels at its mpp, and then one for each class if it has several.

        The network sees the pixels mirrored out by `padding`, and then up to whole windows.
        """
        if isinstance(self.head, Detector):
            raise TypeError("only a HoVer head has maps")
        (top, below), (left, right) = padding
        height, width = pixels.shape[:2]
        window = self.card.network.window
        below += -(top + height + below) % window
        right += -(left + width + right) % window
        pixels = np.pad(pixels, ((top, below), (left, right), (0, 0)), mode="symmetric")
        padded = to_device(torch.from_numpy(pixels), self.device)
        blocks = self.head.settings.blocks
        reading = Reading(self.backbone.record.fingerprint, self.placement, self.head.patch_size, blocks, window)
        keep = partial(known.keep, reading, pixels) if known else None
        maps = predict_maps(self.backbone, self.head, padded, self.batch, check, keep)
        orientations = max(self.quality.orientations, self.head.settings.orientations)
        for axes in _FLIPS[1:orientations]:
            flipped = predict_maps(self.backbone, self.head, padded.flip(axes), self.batch, check)
            for axis in axes:
                flipped[(VERTICAL, HORIZONTAL)[axis]].neg_()
            maps += flipped.flip([axis + 1 for axis in axes])
        require_finite(maps)
        return maps[:, top : top + height, left : left + width].div_(orientations)

    def instances(self, pixels: Pixels, padding: Padding = NO_PADDING, check: Check = lambda: None) -> Labels:
        """An id for each object, on a grid that covers `pixels` exactly and may be finer."""
        return self.find(pixels, padding, check).labels

    def find(
        self,
        pixels: Pixels,
        padding: Padding = NO_PADDING,
        check: Check = lambda: None,
        known: KnownTokens | None = None,
    ) -> Instances:
        """The objects in pixels at the head's mpp, with their classes. `padding` sets where the windows begin.

        A HoVer head leaves its tokens in `known`.
        """
        return self.run(lambda: self._find(pixels, padding, check, known))

    def _find(self, pixels: Pixels, padding: Padding, check: Check, known: KnownTokens | None) -> Instances:
        mpp = self.card.mpp * self.quality.coarsening
        if isinstance(self.head, Detector):
            (top, _), (left, _) = padding
            return detect_in_windows(self.backbone, self.head, pixels, (top, left), mpp, self.batch, check)
        is_fill = None
        if self.card.kind == "nuclei":
            pixels, is_fill = mirrored_into_fill(pixels)
        maps = self.maps(pixels, padding, check, known)
        if is_fill is not None and is_fill.any():
            maps[FOREGROUND].masked_fill_(to_device(torch.from_numpy(is_fill), maps.device), 0)
        return vote_on_classes(find_instances(maps, self.card.watershed, mpp), maps[DEPTH + 1 :])


def load_segmenter(
    path: Path, device: str = "auto", progress: Progress = SILENT, quality: Quality = BALANCED
) -> Segmenter:
    """Load a head and its backbone for inference, in the fastest precision that works on the device."""
    stored = read_card(path)  # A damaged head is refused before any download.

    def build(placement: Placement) -> Segmenter:
        backbone = backbone_of(stored.backbone, progress)
        head, card = load_head(path, backbone)
        backbone.fuse(depth=max(card.network.blocks))
        backbone.to(placement.device).set_precision(placement.dtype)
        if isinstance(head, HoverHead):
            fuse_norms(head)
            head.to(placement.device, placement.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
            if placement.is_int8:
                to_int8(backbone, head, head.settings.window, partial(predict_maps, backbone, head))
        else:
            head.to(placement.device)  # Boxes need float32, so a detector lowers its precision layer by layer.
        return Segmenter(backbone, head, card, quality)

    allows_int8 = stored.architecture == "hover" and quality.allows_int8 and stored.backbone.id in INT8_BACKBONES
    return load_on_device(build, device, progress, allows_int8)
