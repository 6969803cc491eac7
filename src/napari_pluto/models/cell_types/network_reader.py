"""Running a cell-types head's network on an image, in the tiles and windows that the nuclei head uses."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.errors import Check
from napari_pluto.models.backbone.known_tokens import KnownTokens, Reading
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.cell_types.head import Read
from napari_pluto.models.cell_types.network import TypesNetwork
from napari_pluto.models.instances.blank_fill import mirrored_into_fill
from napari_pluto.models.instances.calibration import to_int8
from napari_pluto.models.instances.hover import windows_at_once
from napari_pluto.models.runtime.device import to_device
from napari_pluto.models.runtime.fallback import DeviceModel, require_finite

_TILE = 960


class NetworkReader(DeviceModel):
    def __init__(self, backbone: Backbone, network: TypesNetwork, device: torch.device) -> None:
        super().__init__(device, windows_at_once(device))
        self.backbone, self.network = backbone, network
        self.settings, self.width = network.settings, network.width

    def to_int8(self) -> None:
        """In the nuclei head's way, so that its tokens serve this network too."""

        def predict(pixels: Tensor) -> None:
            picture = pixels.permute(2, 0, 1)[None]
            self.network(picture, self.network.read_tokens(self.backbone, picture), torch.zeros(1, 1, 2))

        to_int8(self.backbone, self.network, self.network.layout.window, predict)

    def read(
        self,
        read: Read,
        size: tuple[int, int],
        points: Floats,
        check: Check = lambda: None,
        known: KnownTokens | None = None,
    ) -> Floats:
        """(N, width), at (N, 2) x and y in an image of that width and height, all at the settings' mpp.

        Only the windows that the points can see are run, so a nucleus's values do not depend on which others are asked
        for, and a corrected one costs little. The backbone skips those that are `known`.
        """
        window, reach, extent = self.network.layout.window, self.network.reach, np.array(size)
        side, margin = max(1, _TILE // window) * window, window // 2
        points = points.clip(0, extent - 1e-3)
        corners = (points // side).astype(int) * side
        values = np.empty((len(points), self.width), np.float32)
        for corner in np.unique(corners, axis=0):
            rows = np.flatnonzero((corners == corner).all(axis=1))
            low = np.maximum(points[rows].min(axis=0) - reach, corner - margin)
            high = np.minimum(points[rows].max(axis=0) + reach, np.minimum(corner + side, extent) + margin)
            start = np.floor((low + margin) / window).astype(int) * window - margin
            stop = np.ceil((high + margin) / window).astype(int) * window - margin
            # What is mirrored past the image's end must come from the image, however little of it this field holds.
            first = np.maximum(np.minimum(start, 2 * extent - stop), 0)
            pixels, _ = mirrored_into_fill(read(*first.tolist(), *np.minimum(stop, extent).tolist()))
            (left, top), (right, below) = np.maximum(-start, 0), np.maximum(stop - extent, 0)
            x, y = np.maximum(start - first, 0)
            pixels = np.pad(pixels, ((top, below), (left, right), (0, 0)), mode="symmetric")[y:, x:]
            values[rows] = self.run(partial(self._in_field, pixels, points[rows] - start, check, known))
        return values

    @torch.inference_mode()
    def _in_field(self, pixels: Pixels, points: Floats, check: Check, known: KnownTokens | None) -> Floats:
        def compute(windows: Pixels) -> Tensor:
            return self.network.read_tokens(self.backbone, self._picture(windows), self.batch, check)

        settings, window = self.settings, self.network.layout.window
        reading = Reading(
            self.backbone.record.fingerprint, self.placement, settings.patch_size, settings.blocks, window
        )
        picture, tokens = self._picture(pixels), (known or KnownTokens()).of(reading, pixels, compute)
        places = torch.tensor(points - 0.5, dtype=torch.float32, device=self.device)[None]
        return require_finite(self.network(picture, tokens, places).joined()[0].cpu()).numpy()

    def _picture(self, pixels: Pixels) -> Tensor:
        return to_device(torch.from_numpy(np.ascontiguousarray(pixels)), self.device).permute(2, 0, 1)[None]
