"""A head on its backbone, ready to turn pixel arrays into instance maps."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.models.backbone import Backbone, load_backbone
from napari_pluto.models.backbone_file import OnDownload
from napari_pluto.models.cards import HeadCard, read_card
from napari_pluto.models.device import choose_device, fastest_dtype
from napari_pluto.models.head_file import load_head
from napari_pluto.models.hover import HoverHead, predict_maps
from napari_pluto.models.watershed import find_instances

NO_PADDING = ((0, 0), (0, 0))
Padding = tuple[tuple[int, int], tuple[int, int]]
"""Pixels (above, below), (left, right)."""


class Segmenter:
    def __init__(self, backbone: Backbone, head: HoverHead, card: HeadCard) -> None:
        self.backbone, self.head, self.card = backbone, head, card

    def maps(self, pixels: Pixels, padding: Padding = NO_PADDING) -> Tensor:
        """The (4, H, W) maps of pixels at the head's mpp.

        The network sees the pixels mirrored out by `padding`, and then up to whole windows.
        """
        (top, below), (left, right) = padding
        height, width = pixels.shape[:2]
        window = self.card.network.window
        below += -(top + height + below) % window
        right += -(left + width + right) % window
        padded = np.pad(pixels, ((top, below), (left, right), (0, 0)), mode="symmetric")
        maps = predict_maps(self.backbone, self.head, torch.from_numpy(padded))
        return maps[:, top : top + height, left : left + width]

    def instances(self, pixels: Pixels, padding: Padding = NO_PADDING) -> Labels:
        """An id for each object, on a grid that covers `pixels` exactly and may be finer."""
        return find_instances(self.maps(pixels, padding), self.card.watershed, self.card.mpp)


def load_segmenter(path: Path, device: str = "auto", on_download: OnDownload | None = None) -> Segmenter:
    """Load a head and its backbone for inference, in the device's fastest precision."""
    read_card(path)  # A damaged head is refused before any download.
    chosen = choose_device(device)
    backbone = load_backbone(on_download=on_download)
    head, card = load_head(path, backbone)
    head.fuse()
    dtype = fastest_dtype(chosen)
    backbone.to(chosen).set_precision(dtype)
    head.to(chosen, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Segmenter(backbone, head, card)
