"""A head on its backbone, ready to turn pixel arrays into class probabilities."""

import math
import threading
from collections import OrderedDict
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pluto.arrays import Mask, Pixels
from napari_pluto.errors import Check
from napari_pluto.models.backbone.encoder.int8 import backbone_to_int8
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.backbone.starting_weights import INT8_BACKBONES
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.layers import fuse_norms
from napari_pluto.models.maps.card import FEATURES, PATCH, STRIDE, read_map_card
from napari_pluto.models.maps.network import MapHead, from_windows, load_map_head
from napari_pluto.models.runtime.device import tiles_at_once, to_device
from napari_pluto.models.runtime.fallback import DeviceModel, Placement, load_on_device, require_finite
from napari_pluto.progress import SILENT, Progress

_CACHED_PATCHES = 130_000
"""About two rows of a large slide's tiles, in 50 MB."""
_MOST_WINDOWS = 32
"""Half a tile's own windows. A batch that is not full is padded, so the batch size must divide this number."""

Place = tuple[int, int]
"""A window's row and column on the slide."""


class WindowCache:
    """What the backbone made of a slide's latest windows. Tiles overlap, and so pay only once for what they share."""

    def __init__(self) -> None:
        self._windows: OrderedDict[Place, Tensor] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, place: Place) -> Tensor | None:
        with self._lock:
            return self._windows.get(place)

    def put(self, place: Place, window: Tensor) -> None:
        with self._lock:
            self._windows[place] = window
            if len(self._windows) * window[0].numel() > _CACHED_PATCHES:
                self._windows.popitem(last=False)


class Mapper(DeviceModel):
    """Its `batch` counts attention windows."""

    def __init__(self, backbone: Backbone, head: MapHead) -> None:
        device, patches = head.to_logits.weight.device, (head.settings.window // PATCH) ** 2
        super().__init__(device, min(_MOST_WINDOWS, 2 ** int(math.log2(tiles_at_once(device, patches)))))
        self.backbone, self.head, self.settings = backbone, head, head.settings

    def map(
        self,
        pixels: Pixels,
        check: Check = lambda: None,
        cache: WindowCache | None = None,
        first: Place = (0, 0),
        is_needed: Mask | None = None,
    ) -> tuple[NDArray[np.uint8], NDArray[np.int8]]:
        """Probabilities (classes, H / 4, W / 4) in 255ths and features (FEATURES, H / 16, W / 16), of pixels at the
        head's mpp. They are first mirrored out to whole windows. `first` is the place of their first window.

        The networks skip the windows that `is_needed` leaves out, so results within `REACH` of those are not valid.
        """
        side, cache = self.settings.window, cache or WindowCache()
        padded = np.pad(pixels, [(0, -length % side) for length in pixels.shape[:2]] + [(0, 0)], "symmetric")
        rows, columns = len(padded) // side, padded.shape[1] // side
        windows = padded.reshape(rows, side, columns, side, 3).swapaxes(1, 2)
        places = list(product(range(rows), range(columns)))
        found = {
            (r, c): cache.get((first[0] + r, first[1] + c)) for r, c in places if is_needed is None or is_needed[r, c]
        }
        left = [place for place, window in found.items() if window is None]
        while left:
            check()
            described = self.run(partial(self._describe_first, windows, left))
            for (row, column), window in zip(left, described, strict=False):
                found[row, column] = window = window.clone()
                cache.put((first[0] + row, first[1] + column), window)
            del left[: len(described)]
        known = {place: window for place, window in found.items() if window is not None}
        blank = torch.zeros_like(next(iter(known.values())))
        patches = from_windows(torch.stack([known.get(place, blank) for place in places]), 1, rows)
        check()
        start, stop = np.min([*known], axis=0) * side, (np.max([*known], axis=0) + 1) * side

        def needed(stride: int) -> tuple[slice, ...]:
            return tuple(map(slice, start // stride, stop // stride))

        part = self.run(partial(self._decode, padded[needed(1)], patches[:, FEATURES:, *needed(PATCH)]))
        probabilities = np.zeros((len(part), len(padded) // STRIDE, padded.shape[1] // STRIDE), np.uint8)
        probabilities[:, *needed(STRIDE)] = part
        return probabilities, patches[0, :FEATURES].float().round().clamp(-127, 127).to(torch.int8).contiguous().numpy()

    @torch.inference_mode()
    def _describe_first(self, windows: Pixels, places: list[Place]) -> Tensor:
        """The features of a batch of windows, and then the channels that the head goes on from."""
        count = min(self.batch, len(places))
        # Batches of one size round alike, so a result does not depend on which windows were cached.
        batch = np.stack([windows[places[min(number, count - 1)]] for number in range(self.batch)])
        pixels = to_device(torch.from_numpy(batch), self.device).permute(0, 3, 1, 2) / 255
        tokens = self.head.window_tokens(self.backbone, pixels)
        described = torch.cat([self.head.features(tokens), self.head.from_tokens(tokens)], dim=1)
        return require_finite(described[:count].half().cpu())

    @torch.inference_mode()
    def _decode(self, pixels: Pixels, coarse: Tensor) -> NDArray[np.uint8]:
        image = to_device(torch.from_numpy(pixels), self.device).permute(2, 0, 1)[None] / 255
        logits = require_finite(self.head.decode(image, coarse.to(self.device, self.backbone.dtype))[0].float())
        return (logits.softmax(dim=0) * 255).round().to(torch.uint8).contiguous().cpu().numpy()


def load_mapper(path: Path, device: str = "auto", progress: Progress = SILENT) -> Mapper:
    """Load a head and its backbone for inference, in the fastest precision that works on the device."""
    card = read_map_card(path)

    def build(placement: Placement) -> Mapper:
        backbone = backbone_of(card.backbone, progress)
        head, _ = load_map_head(path, backbone)
        fuse_norms(head)
        backbone.fuse(depth=max(card.network.blocks))
        backbone.to(placement.device).set_precision(placement.dtype)
        head.to(placement.device, placement.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if placement.is_int8:
            backbone_to_int8(backbone, PATCH, card.network.window)
        return Mapper(backbone, head)

    return load_on_device(build, device, progress, allows_int8=card.backbone.id in INT8_BACKBONES)
