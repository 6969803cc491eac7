"""HoVer-Net's maps from the frozen backbone's tokens and a light convolutional stem.

Unlike HoVer-Net, the maps share one decoder, and a fourth map gives each pixel's depth within its nucleus,
which seeds the watershed far more steadily than the other maps' gradients do alone.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from napari_pluto.errors import Check
from napari_pluto.models.backbone import Backbone
from napari_pluto.models.cards import HoverSettings

FOREGROUND, HORIZONTAL, VERTICAL, DEPTH = range(4)
_COARSEST_STRIDE = 8


class Convolution(nn.Sequential):
    # Batch norm uses fixed statistics at inference, so a nucleus's result never depends on its tile.
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Sequential):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__(*(Convolution(width, width) for _ in range(depth)))

    def forward(self, input: Tensor) -> Tensor:
        change = super().forward(input)
        return input + change if change.requires_grad else change.add_(input)


class HoverHead(nn.Module):
    def __init__(self, settings: HoverSettings, patch_size: int, token_width: int) -> None:
        super().__init__()
        self.settings, self.patch_size = settings, patch_size
        full, half, quarter, eighth = settings.widths
        self.stem = nn.ModuleList(
            [
                Convolution(3, full),
                nn.Sequential(Convolution(full, half, 2), Residual(half, 1)),
                nn.Sequential(Convolution(half, quarter, 2), Residual(quarter, 1)),
                Convolution(quarter, eighth, 2),
            ]
        )
        cells, token_channels = patch_size // _COARSEST_STRIDE, token_width * len(settings.blocks)
        self.from_tokens = nn.Sequential(
            nn.BatchNorm2d(token_channels, affine=False),
            nn.Conv2d(token_channels, eighth * cells**2, 1),
            nn.PixelShuffle(cells),
        )
        self.middle = Residual(eighth, 2)
        self.narrow = nn.ModuleList(
            nn.Conv2d(wide, thin, 1, bias=False) for wide, thin in [(eighth, quarter), (quarter, half), (half, full)]
        )
        self.refine = nn.ModuleList([Residual(quarter, 2), Residual(half, 2), Convolution(full, full)])
        self.to_maps = nn.Conv2d(full, 4, 1)

    def read_tokens(
        self, backbone: Backbone, pixels: Tensor, at_once: int | None = None, check: Check = lambda: None
    ) -> Tensor:
        """(B, 3, H, W) to (B, C, H / patch, W / patch), `at_once` windows at a time. Sides are whole windows."""
        batch, _, height, width = pixels.shape
        side = self.settings.window
        rows, columns = height // side, width // side
        windows = pixels.reshape(batch, 3, rows, side, columns, side).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        parts = []
        for some in windows.split(at_once or len(windows)):
            check()
            parts.append(torch.cat([each.patches for each in backbone(some, self.patch_size, self.settings.blocks)], 1))
        tokens = torch.cat(parts).unflatten(0, (batch, rows, columns)).permute(0, 1, 4, 2, 5, 3)
        return tokens.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor, tokens: Tensor, check: Check = lambda: None) -> Tensor:
        """(B, 4, H, W): the foreground's logit, the horizontal and vertical maps, and the depth's logit."""
        features = (pixels * 4 - 2.5).to(tokens.dtype).contiguous(memory_format=torch.channels_last)
        skips = []
        for stage in self.stem:
            features = stage(features)
            skips.append(features)
        features = self.middle(skips.pop() + self.from_tokens(tokens))
        for narrow, refine in zip(self.narrow, self.refine, strict=True):
            check()
            features = functional.interpolate(narrow(features), scale_factor=2, mode="bilinear")
            features = refine(features.add_(skips.pop()))
        return self.to_maps(features)

    def fuse(self) -> None:
        """Fold batch norm into the convolutions. The head can no longer be trained or saved."""
        for layer in self.eval().modules():
            if isinstance(layer, Convolution):
                convolution, norm, _ = layer
                assert isinstance(convolution, nn.Conv2d)
                assert isinstance(norm, nn.BatchNorm2d)
                layer[0], layer[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()


@torch.no_grad()
def predict_maps(
    backbone: Backbone, head: HoverHead, pixels: Tensor, batch: int = 128, check: Check = lambda: None
) -> Tensor:
    """(H, W, 3) bytes to (4, H, W) maps in float32, with foreground and depth from 0 to 1.

    The backbone takes `batch` windows at a time.
    """
    image = pixels.to(head.to_maps.weight.device).permute(2, 0, 1)[None].float() / 255
    maps = head(image, head.read_tokens(backbone, image, batch, check), check)[0].float().contiguous()
    maps[FOREGROUND].sigmoid_(), maps[DEPTH].sigmoid_()
    return maps
