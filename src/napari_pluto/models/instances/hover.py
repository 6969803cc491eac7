"""HoVer-Net's maps from the frozen backbone's tokens and a light convolutional stem.

Unlike HoVer-Net, the maps share one decoder, and a fourth map gives each pixel's depth within its object,
which seeds the watershed far more steadily than the other maps' gradients do alone. A head with several classes
adds a map for each.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.errors import Check
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.card import HoverSettings
from napari_pluto.models.layers import Convolution, Residual

FOREGROUND, HORIZONTAL, VERTICAL, DEPTH, FIRST_CLASS = range(5)
_COARSEST_STRIDE = 8
"""In pixels of the maps."""


class _ClassBranch(nn.Module):
    """An object's class shows in its texture and its neighbours, so it is judged at a quarter of the maps' size."""

    def __init__(self, token_channels: int, coarse: int, fine: int, class_count: int) -> None:
        super().__init__()
        self.from_tokens = nn.Sequential(
            nn.BatchNorm2d(token_channels, affine=False), nn.Conv2d(token_channels, fine, 1)
        )
        self.from_coarse = nn.Conv2d(coarse, fine, 1, bias=False)
        self.to_logits = nn.Sequential(Residual(fine, 2), nn.Conv2d(fine, class_count, 1))

    def forward(self, tokens: Tensor, coarse: Tensor, fine: Tensor) -> Tensor:
        wider = (_resized(maps, fine.shape[-2:]) for maps in (self.from_tokens(tokens), self.from_coarse(coarse)))
        return self.to_logits(sum(wider, fine))


class HoverHead(nn.Module):
    CLASS_LAYER = "to_classes.to_logits.1."
    """Its weights have a row for each class."""

    def __init__(self, settings: HoverSettings, patch_size: int, token_width: int, class_count: int = 1) -> None:
        super().__init__()
        self.settings, self.patch_size = settings, patch_size
        full, half, quarter, eighth = settings.widths
        self.stem = nn.ModuleList(
            [
                Convolution(3, full, settings.stride),
                nn.Sequential(Convolution(full, half, 2), Residual(half, 1)),
                nn.Sequential(Convolution(half, quarter, 2), Residual(quarter, 1)),
                Convolution(quarter, eighth, 2),
            ]
        )
        cells, token_channels = patch_size // (_COARSEST_STRIDE * settings.stride), token_width * len(settings.blocks)
        self.from_tokens = nn.Sequential(
            nn.BatchNorm2d(token_channels, affine=False),
            nn.Conv2d(token_channels, eighth * cells**2, 1),
            nn.PixelShuffle(cells),
        )
        self.middle = Residual(eighth, 2)
        self.context = nn.Sequential(*(Residual(eighth, 2) for _ in range(settings.context)))
        self.narrow = nn.ModuleList(
            nn.Conv2d(wide, thin, 1, bias=False) for wide, thin in [(eighth, quarter), (quarter, half), (half, full)]
        )
        self.refine = nn.ModuleList([Residual(quarter, 2), Residual(half, 2), Convolution(full, full)])
        self.to_maps = nn.Conv2d(full, FIRST_CLASS, 1)
        # A branch of its own, which a trained head can be given without a change to its outlines.
        self.to_classes = _ClassBranch(token_channels, eighth, quarter, class_count) if class_count > 1 else None

    def read_tokens(
        self, backbone: Backbone, pixels: Tensor, at_once: int | None = None, check: Check = lambda: None
    ) -> Tensor:
        settings = self.settings
        return windowed_tokens(backbone, pixels, self.patch_size, settings.blocks, settings.window, at_once, check)

    def forward(self, pixels: Tensor, tokens: Tensor, check: Check = lambda: None) -> Tensor:
        """(B, maps, H / stride, W / stride): logits, but for the horizontal and vertical maps."""
        features = (pixels * 4 - 2.5).to(tokens.dtype).contiguous(memory_format=torch.channels_last)
        skips = []
        for stage in self.stem:
            features = stage(features)
            skips.append(features)
        features = coarse = self.context(self.middle(skips.pop() + self.from_tokens(tokens)))
        classes = None
        for narrow, refine in zip(self.narrow, self.refine, strict=True):
            check()
            features = functional.interpolate(narrow(features), scale_factor=2, mode="bilinear")
            features = refine(features.add_(skips.pop()))
            if self.to_classes is not None and classes is None:
                classes = self.to_classes(tokens, coarse, features)
        maps = self.to_maps(features)
        return maps if classes is None else torch.cat([maps, _resized(classes, maps.shape[-2:])], dim=1)


def windows_at_once(device: torch.device) -> int:
    """Half a tile's windows: fewer are slower, and more are slow to cancel. CUDA takes a whole tile's, since
    it spends longer on starting the kernels than on running them."""
    return 128 if device.type == "cuda" else 64


def windowed_tokens(
    backbone: Backbone,
    pixels: Tensor,
    patch_size: int,
    blocks: Sequence[int],
    side: int,
    at_once: int | None = None,
    check: Check = lambda: None,
) -> Tensor:
    """(B, 3, H, W) to (B, C, H / patch, W / patch), `at_once` windows at a time. Sides are whole windows."""
    batch, _, height, width = pixels.shape
    rows, columns = height // side, width // side
    windows = pixels.reshape(batch, 3, rows, side, columns, side).permute(0, 2, 4, 1, 3, 5).flatten(0, 2).contiguous()
    parts = []
    for some in windows.split(at_once or len(windows)):
        check()
        parts.append(torch.cat([each.patches for each in backbone(some, patch_size, blocks)], 1))
    tokens = torch.cat(parts).unflatten(0, (batch, rows, columns)).permute(0, 1, 4, 2, 5, 3)
    return tokens.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


@torch.no_grad()
def predict_maps(
    backbone: Backbone,
    head: HoverHead,
    pixels: Tensor,
    batch: int = 128,
    check: Check = lambda: None,
    on_tokens: Callable[[Tensor], None] | None = None,
) -> Tensor:
    """(H, W, 3) bytes to (maps, H, W) in float32, with foreground, depth and classes from 0 to 1.

    The backbone takes `batch` windows at a time.
    """
    image = pixels.to(head.to_maps.weight.device).permute(2, 0, 1)[None].float() / 255
    tokens = head.read_tokens(backbone, image, batch, check)
    if on_tokens:
        on_tokens(tokens)
    maps = head(image, tokens, check).float()
    maps = _resized(maps, image.shape[-2:])[0].contiguous()
    maps[FOREGROUND].sigmoid_(), maps[DEPTH].sigmoid_()
    maps[FIRST_CLASS:] = maps[FIRST_CLASS:].softmax(dim=0)
    return maps


def _resized(maps: Tensor, size: torch.Size) -> Tensor:
    return maps if maps.shape[-2:] == size else functional.interpolate(maps, size, mode="bilinear")
