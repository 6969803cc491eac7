"""The backbone's tokens at nuclei.

A token of the usual grid is about as wide as a nucleus and seldom lies on one. So each nucleus gets a token of its
own, cut around its centre, which passes through the blocks beside the grid. It attends to the grid and nothing attends
to it, so a nucleus's tokens do not depend on which others are asked for.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.errors import Check, ModelError
from napari_pluto.models.backbone.encoder.int8 import backbone_to_int8
from napari_pluto.models.backbone.files import canonical_name
from napari_pluto.models.backbone.for_heads import backbone_of, open_backbone
from napari_pluto.models.backbone.known_tokens import KnownTokens
from napari_pluto.models.backbone.starting_weights import INT8_BACKBONES
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.cards import BackboneRecord
from napari_pluto.models.cell_types.head import Read, TokenSettings
from napari_pluto.models.cell_types.network import TypesNetwork
from napari_pluto.models.cell_types.network_reader import NetworkReader
from napari_pluto.models.layers import fuse_norms
from napari_pluto.models.runtime.device import tiles_at_once
from napari_pluto.models.runtime.fallback import DeviceModel, Placement, load_on_device, require_finite
from napari_pluto.models.weights_file import Weights
from napari_pluto.progress import SILENT, Progress

_PATCHES_A_WINDOW = 15
"""A window is one patch wider, so that the patch around any nucleus in it is whole."""
_MOST_AT_ONCE = 512


class _Window(NamedTuple):
    pixels: Pixels
    points: Floats
    rows: Labels
    """Where its points are among all that were asked for."""


class TokenReader(DeviceModel):
    """Its `batch` counts windows."""

    def __init__(self, backbone: Backbone, settings: TokenSettings, device: torch.device) -> None:
        super().__init__(device, tiles_at_once(device, _MOST_AT_ONCE))
        self.backbone, self.settings = backbone, settings

    @property
    def width(self) -> int:
        return self.settings.groups * self.backbone.width

    def read(
        self,
        read: Read,
        size: tuple[int, int],
        points: Floats,
        check: Check = lambda: None,
        known: KnownTokens | None = None,
    ) -> Floats:
        """(N, width), at (N, 2) x and y in an image of that width and height, all at the settings' mpp.

        `known` is not used, since each nucleus has a token of its own.
        """
        patch = self.settings.patch_size
        side, extent = _PATCHES_A_WINDOW * patch, np.array(size)
        points = points.clip(0, extent - 1e-3)
        # The last window takes in a narrow remainder, which would have no context by itself.
        last = np.maximum((extent + side // 2) // side - 1, 0)
        places = np.minimum(points // side, last).astype(int)
        tokens = np.empty((len(points), self.width), np.float32)
        by_shape: dict[tuple[int, ...], list[_Window]] = {}
        for place in np.unique(places, axis=0):
            start = place * side - patch // 2
            stop = start + patch * (1 - (-np.where(place == last, extent - place * side, side) // patch))
            pixels = read(*np.maximum(start, 0).tolist(), *np.minimum(stop, extent).tolist())
            (left, top), (right, below) = np.maximum(-start, 0), np.maximum(stop - extent, 0)
            pixels = np.pad(pixels, ((top, below), (left, right), (0, 0)), mode="symmetric")
            inside = np.flatnonzero((places == place).all(axis=1))
            for rows in np.split(inside, range(_MOST_AT_ONCE, len(inside), _MOST_AT_ONCE)):
                by_shape.setdefault(pixels.shape, []).append(_Window(pixels, points[rows] - start, rows))
        for left_to_do in by_shape.values():
            while left_to_do:
                check()
                for found in self.run(partial(self._first_batch, left_to_do)):
                    window = left_to_do.pop(0)
                    tokens[window.rows] = found[: len(window.rows)]
        return tokens

    @torch.inference_mode()
    def _first_batch(self, windows: list[_Window]) -> Floats:
        """(windows, points, width). A window with fewer points than the others repeats its last."""
        patch, backbone, windows = self.settings.patch_size, self.backbone, windows[: self.batch]
        most = max(len(each.points) for each in windows)
        points = np.stack([each.points.take(range(most), axis=0, mode="clip") for each in windows])
        pixels, corners = np.stack([each.pixels for each in windows]), np.rint(points).astype(int) - patch // 2
        patches = [pixels[number, y : y + patch, x : x + patch] for number, row in enumerate(corners) for x, y in row]
        height, width = pixels.shape[1:3]
        centres = np.mgrid[:height:patch, :width:patch][::-1].reshape(2, -1).T + patch / 2
        offsets = torch.tensor(points[:, :, None] - centres, dtype=torch.float32, device=self.device)

        # A token is its pixels' projection plus its place's, so black pictures let one place be swapped for another.
        grid, places = self._embed_with_black(pixels)
        own, no_place = self._embed_with_black(np.stack(patches))
        nearness = (1 - offsets.abs() / patch).clamp(min=0).prod(dim=3)
        own = own[:, -1].unflatten(0, (-1, most)) - no_place[-1]
        own += nearness / nearness.sum(dim=2, keepdim=True) @ places[-len(centres) :]
        tokens, first_own = torch.cat([grid, own], dim=1).to(backbone.dtype), grid.shape[1]
        mask = tokens.new_zeros(1, 1, 1, tokens.shape[1])
        mask[..., first_own:] = -torch.inf

        squares = offsets.square().sum(dim=3) * self.settings.mpp**2
        shares = [(squares / (-2 * spread**2)).softmax(dim=2) for spread in self.settings.context_um]
        groups = []
        for number, block in enumerate(backbone.vit.blocks[: max(self.settings.blocks)], start=1):
            tokens = block(tokens, attn_mask=mask)
            if number in self.settings.blocks:
                normed = backbone.vit.norm(tokens).float()
                around = normed[:, first_own - len(centres) : first_own]
                groups += [normed[:, first_own:], *(each @ around for each in shares)]
        return require_finite(torch.cat(groups, dim=2).cpu()).numpy()

    def _embed_with_black(self, pictures: Pixels) -> tuple[Tensor, Tensor]:
        batch = torch.from_numpy(np.concatenate([pictures, np.zeros_like(pictures[:1])])).to(self.device)
        tokens = self.backbone.embed(batch.permute(0, 3, 1, 2) / 255, self.settings.patch_size).float()
        return tokens[:-1], tokens[-1]


NucleusReader = TokenReader | NetworkReader


def load_token_reader(
    settings: TokenSettings,
    which: BackboneRecord | str,
    device: str = "auto",
    progress: Progress = SILENT,
    network: Weights | None = None,
) -> NucleusReader:
    """On the backbone that a head's card records, or for a new head on one that is named."""

    def build(placement: Placement) -> NucleusReader:
        backbone = open_backbone(which, progress) if isinstance(which, str) else backbone_of(which, progress)
        if not isinstance(which, str) and which.fingerprint != backbone.record.fingerprint:
            raise ModelError(
                f"These cell types work only on the backbone they were trained on, {which.id} at revision "
                f"{which.revision[:8]}, and the loaded weights differ. Set PLUTO_BACKBONE to that file."
            )
        if max(settings.blocks) > backbone.depth:
            raise ModelError(f"The backbone has no block {max(settings.blocks)}. Give blocks up to {backbone.depth}.")
        backbone.fuse(max(settings.blocks))
        backbone.to(placement.device).set_precision(placement.dtype)
        if settings.network is None:
            if placement.is_int8:
                backbone_to_int8(backbone, settings.patch_size)
            return TokenReader(backbone, settings, placement.device)
        reader = NetworkReader(backbone, _loaded(settings, backbone, network or {}, placement), placement.device)
        if placement.is_int8:
            reader.to_int8()
        return reader

    name = canonical_name(which) if isinstance(which, str) else which.id
    return load_on_device(build, device, progress, allows_int8=name in INT8_BACKBONES)


def _loaded(settings: TokenSettings, backbone: Backbone, weights: Weights, placement: Placement) -> TypesNetwork:
    network = TypesNetwork(settings, backbone.width)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise ModelError(
            "The cell-types head is damaged: its weights do not match its card. Train it again."
        ) from error
    fuse_norms(network)
    network.to(placement.device, placement.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network
