"""A head on its backbone, ready to turn pixel arrays into instance maps."""

import threading
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.errors import Check, ModelError
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.backbone.starting_weights import INT8_BACKBONES
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.calibration import to_int8
from napari_pluto.models.instances.card import HeadCard, read_card
from napari_pluto.models.instances.detector import Detector
from napari_pluto.models.instances.detector_windows import detect_in_windows
from napari_pluto.models.instances.found import Instances, vote_on_classes
from napari_pluto.models.instances.head_file import InstanceHead, load_head
from napari_pluto.models.instances.hover import DEPTH, HORIZONTAL, VERTICAL, HoverHead, predict_maps
from napari_pluto.models.instances.watershed import find_instances
from napari_pluto.models.runtime.device import (
    Lanes,
    choose_device,
    fastest_dtype,
    gains_from_int8,
    is_out_of_memory,
    lanes_for,
    out_of_memory,
    reporting_out_of_memory,
    to_device,
)
from napari_pluto.models.runtime.quality import BALANCED, Quality
from napari_pluto.progress import SILENT, Progress

NO_PADDING = ((0, 0), (0, 0))
Padding = tuple[tuple[int, int], tuple[int, int]]
"""Pixels (above, below), (left, right)."""
_FLIPS = ((), (0, 1), (0,), (1,))
_BATCH = 64
"""Half a tile's windows. Smaller batches are slower, and larger ones are slow to cancel."""
_CUDA_BATCH = 128
"""A whole tile's, since a GPU spends longer on starting the kernels than on running them."""


class Segmenter:
    """The one interface to every architecture."""

    def __init__(self, backbone: Backbone, head: InstanceHead, card: HeadCard, quality: Quality = BALANCED) -> None:
        self.backbone, self.head, self.card, self.quality = backbone, head, card, quality
        self.device = next(head.parameters()).device
        self._full_batch = _CUDA_BATCH if self.device.type == "cuda" else _BATCH
        self.batch = self._full_batch
        """How many attention windows go through the backbone at once."""
        self._one_at_a_time = threading.Lock()

    def lanes(self, most: int) -> AbstractContextManager[Lanes]:
        return lanes_for(self.device, most)

    def maps(self, pixels: Pixels, padding: Padding = NO_PADDING, check: Check = lambda: None) -> Tensor:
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
        padded = torch.from_numpy(np.pad(pixels, ((top, below), (left, right), (0, 0)), mode="symmetric"))
        padded = to_device(padded, self.device)
        maps = predict_maps(self.backbone, self.head, padded, self.batch, check)
        orientations = max(self.quality.orientations, self.head.settings.orientations)
        for axes in _FLIPS[1:orientations]:
            flipped = predict_maps(self.backbone, self.head, padded.flip(axes), self.batch, check)
            for axis in axes:
                flipped[(VERTICAL, HORIZONTAL)[axis]].neg_()
            maps += flipped.flip([axis + 1 for axis in axes])
        # Some cards give NaN in float16, which would pass for a tile with nothing in it.
        if maps.sum().isnan():
            precision = str(self.backbone.dtype).removeprefix("torch.")
            raise ModelError(f"The {self.device} device gives no numbers for this head in {precision}. Use the CPU.")
        return maps[:, top : top + height, left : left + width].div_(orientations)

    def instances(self, pixels: Pixels, padding: Padding = NO_PADDING, check: Check = lambda: None) -> Labels:
        """An id for each object, on a grid that covers `pixels` exactly and may be finer."""
        return self.find(pixels, padding, check).labels

    def find(self, pixels: Pixels, padding: Padding = NO_PADDING, check: Check = lambda: None) -> Instances:
        """The objects in pixels at the head's mpp, with their classes. `padding` sets where the windows begin."""
        while batch := self.batch:
            try:
                # Once memory has run out, the lanes also take turns.
                with nullcontext() if batch == self._full_batch else self._one_at_a_time:
                    return self._find(pixels, padding, check)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if batch == 1:
                    break
                # Lanes that fail together halve it once.
                self.batch = min(self.batch, batch // 2)
        raise out_of_memory(self.device)

    def _find(self, pixels: Pixels, padding: Padding, check: Check) -> Instances:
        mpp = self.card.mpp * self.quality.coarsening
        if isinstance(self.head, Detector):
            (top, _), (left, _) = padding
            return detect_in_windows(self.backbone, self.head, pixels, (top, left), mpp, self.batch, check)
        maps = self.maps(pixels, padding, check)
        return vote_on_classes(find_instances(maps, self.card.watershed, mpp), maps[DEPTH + 1 :])


def load_segmenter(
    path: Path, device: str = "auto", progress: Progress = SILENT, quality: Quality = BALANCED
) -> Segmenter:
    """Load a head and its backbone for inference, in the device's fastest precision."""
    record = read_card(path).backbone  # A damaged head is refused before any download.
    chosen = choose_device(device)
    backbone = backbone_of(record, progress)
    head, card = load_head(path, backbone)
    backbone.fuse(depth=max(card.network.blocks))
    dtype = fastest_dtype(chosen)
    with reporting_out_of_memory(chosen):
        backbone.to(chosen).set_precision(dtype)
        if isinstance(head, HoverHead):
            head.fuse()
            head.to(chosen, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        else:
            head.to(chosen)  # Boxes need float32, so a detector lowers its precision layer by layer.
    if isinstance(head, HoverHead) and quality.allows_int8 and gains_from_int8(chosen) and record.id in INT8_BACKBONES:
        to_int8(backbone, head)
    return Segmenter(backbone, head, card, quality)
