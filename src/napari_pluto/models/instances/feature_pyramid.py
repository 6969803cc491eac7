"""A plain feature pyramid, as in ViTDet (Li et al., 2022): the backbone's tokens, brought to each stride."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.errors import Check
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.card import DetectorSettings
from napari_pluto.models.layers import Convolution

STRIDES = (4, 8, 16, 32)


class TokenMaps(nn.Module):
    """From some blocks' (B, D, rows, columns) tokens to a map at each of `STRIDES`."""

    def __init__(self, settings: DetectorSettings, patch_size: int, token_width: int) -> None:
        super().__init__()
        self.patch_size, width, channels = patch_size, settings.width, token_width * len(settings.blocks)
        self.narrow = nn.Sequential(
            nn.BatchNorm2d(channels, affine=False), nn.Conv2d(channels, 2 * width, 1), nn.GELU()
        )
        # A token gives each finer cell within it features of its own.
        cells = [max(1, patch_size // stride) for stride in STRIDES]
        self.spread = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * width, width * count**2, 1), nn.PixelShuffle(count)) for count in cells
        )

    def forward(self, tokens: list[Tensor]) -> list[Tensor]:
        narrow = self.narrow(torch.cat(tokens, dim=1))
        sizes = ([side * self.patch_size // stride for side in narrow.shape[2:]] for stride in STRIDES)
        return [resized(spread(narrow), size) for spread, size in zip(self.spread, sizes, strict=True)]


class PlainPyramid(nn.Module):
    def __init__(self, settings: DetectorSettings, patch_size: int, token_width: int) -> None:
        super().__init__()
        self.blocks, self.patch_size = settings.blocks, patch_size
        self.token_maps = TokenMaps(settings, patch_size, token_width)
        self.refine = nn.ModuleList(Convolution(settings.width, settings.width) for _ in STRIDES)

    def forward(self, backbone: Backbone, pixels: Tensor, check: Check) -> list[Tensor]:
        """(B, 3, H, W) from 0 to 1, to (B, width, H / stride, W / stride) for each of `STRIDES`."""
        check()
        maps = self.token_maps([tokens.patches for tokens in backbone(pixels, self.patch_size, self.blocks)])
        return [refine(each) for refine, each in zip(self.refine, maps, strict=True)]


def resized(maps: Tensor, size: list[int]) -> Tensor:
    if size == list(maps.shape[2:]):
        return maps
    return functional.interpolate(maps, size, mode="bilinear" if size[0] > maps.shape[2] else "area")
