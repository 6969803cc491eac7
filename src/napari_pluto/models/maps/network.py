"""A class for every square of 4 pixels. The backbone's tokens say what the tissue is, and a thin stem where it ends."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.cards import damaged_head
from napari_pluto.models.layers import Convolution
from napari_pluto.models.maps.card import FEATURES, PATCH, MapCard, MapNetwork
from napari_pluto.models.maps.head_file import read_map_weights, write_map_weights


class MapHead(nn.Module):
    feature_axes: Tensor
    feature_means: Tensor

    def __init__(self, settings: MapNetwork, token_width: int, class_count: int) -> None:
        super().__init__()
        self.settings = settings
        half, quarter, eighth, coarse = settings.widths
        channels, patches = token_width * len(settings.blocks), settings.window // PATCH
        self.from_tokens = nn.Sequential(
            nn.BatchNorm2d(channels, affine=False), nn.Dropout2d(0.1), nn.Conv2d(channels, coarse, 1)
        )
        self.context = nn.ModuleList(
            nn.Sequential(Convolution(coarse, coarse), Convolution(coarse, coarse, dilation=dilation))
            for dilation in (2, 1)
        )
        self.to_quarter = nn.Sequential(Convolution(3, half, 2), Convolution(half, quarter, 2))
        self.to_eighth = nn.Sequential(Convolution(quarter, eighth, 2), Convolution(eighth, eighth))
        self.from_coarse = nn.Conv2d(coarse, eighth, 1)
        self.at_eighth = nn.Sequential(Convolution(eighth, eighth), Convolution(eighth, eighth))
        self.from_eighth = nn.Conv2d(eighth, quarter, 1)
        self.at_quarter = Convolution(quarter, quarter)
        self.to_logits = nn.Conv2d(quarter, class_count, 1)
        # The layers above forget whatever their own classes do not need, so teaching reads the tokens' main axes.
        self.register_buffer("feature_axes", torch.zeros(FEATURES, channels))
        self.register_buffer("feature_means", torch.zeros(FEATURES, patches, patches))

    def window_tokens(self, backbone: Backbone, windows: Tensor) -> Tensor:
        """(N, 3, window, window) from 0 to 1, to (N, C, patches, patches)."""
        return torch.cat([each.patches for each in backbone(windows, PATCH, self.settings.blocks)], dim=1)

    def read_tokens(self, backbone: Backbone, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) to (B, C, H / 16, W / 16). Sides are whole windows."""
        rows = pixels.shape[2] // self.settings.window
        tokens = self.window_tokens(backbone, to_windows(pixels, self.settings.window))
        return from_windows(tokens, len(pixels), rows)

    def features(self, window_tokens: Tensor) -> Tensor:
        """(N, FEATURES, patches, patches), without what tokens owe to their places in a window."""
        return torch.einsum("fc,nchw->nfhw", self.feature_axes, window_tokens) - self.feature_means

    def forward(self, pixels: Tensor, tokens: Tensor) -> Tensor:
        """Logits, as (B, classes, H / 4, W / 4)."""
        return self.decode(pixels, self.from_tokens(tokens))

    def decode(self, pixels: Tensor, coarse: Tensor) -> Tensor:
        """`coarse` is what `from_tokens` gives."""
        for layers in self.context:
            coarse = coarse + layers(coarse)
        quarter = self.to_quarter((pixels * 4 - 2.5).to(coarse.dtype).contiguous(memory_format=torch.channels_last))
        eighth = _doubled(self.from_coarse(coarse))
        eighth = eighth + self.at_eighth(eighth + self.to_eighth(quarter))
        fine = _doubled(self.from_eighth(eighth))
        return self.to_logits(fine + self.at_quarter(fine + quarter))


def _doubled(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, scale_factor=2, mode="bilinear")


def to_windows(maps: Tensor, side: int) -> Tensor:
    """(B, C, H, W) to (B × rows × columns, C, side, side)."""
    return maps.unflatten(3, (-1, side)).unflatten(2, (-1, side)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


def from_windows(windows: Tensor, batch: int, rows: int) -> Tensor:
    channels_last = windows.unflatten(0, (batch, rows, -1)).permute(0, 1, 4, 2, 5, 3).flatten(3, 4).flatten(1, 2)
    return channels_last.permute(0, 3, 1, 2)


def save_map_head(path: Path, head: MapHead, card: MapCard) -> None:
    """Kernels are kept in float16, which halves the file."""
    state = {name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in head.state_dict().items()}
    write_map_weights(path, card, {name: tensor.cpu().numpy() for name, tensor in state.items()})


def load_map_head(path: Path, backbone: Backbone) -> tuple[MapHead, MapCard]:
    """The network alone, without the last layer of a head that was taught."""
    weights = read_map_weights(path)
    card = weights.card
    if card.backbone.fingerprint != backbone.record.fingerprint:
        raise ModelError(f"{path.name} works only on the backbone that it was trained on, {card.backbone.id}.")
    head = MapHead(card.network, backbone.width, len(card.network_classes))
    try:
        head.load_state_dict({name: torch.tensor(array) for name, array in weights.network.items()})
    except RuntimeError as error:
        raise damaged_head(path, ValueError("its weights do not match its card")) from error
    return head.eval(), card
