"""A small network that describes nuclei, from their pixels and from the tokens that the nuclei head reads too.

It has no decoder: its maps are read at each nucleus's centre, so it costs a fifth of what finding the nuclei does.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.errors import Check
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.cell_types.head import TokenSettings
from napari_pluto.models.instances.hover import windowed_tokens
from napari_pluto.models.layers import Convolution, Residual

IS_IHC, IS_BROWN, LOG_AREA = range(3)
_HIDDEN, _EMBEDDING = 256, 128


class Described(NamedTuple):
    """Each is (B, nuclei, values)."""

    logits: Tensor
    embedding: Tensor
    """What the logits are a linear function of. It is trained not to follow the stain."""
    appearance: Tensor
    """Logits for `IS_IHC` and `IS_BROWN`, and `LOG_AREA`."""
    samples: Tensor
    """The maps and the last block's tokens at the nucleus, which know more than the head's own types need."""

    def joined(self) -> Tensor:
        """The logits, the probabilities of IHC and of brown, and then the rest."""
        parts = self.logits, self.appearance[..., :LOG_AREA].sigmoid(), self.appearance[..., LOG_AREA:]
        return torch.cat([part.float() for part in (*parts, self.embedding, self.samples)], dim=-1)


class TypesNetwork(nn.Module):
    def __init__(self, settings: TokenSettings, token_width: int) -> None:
        super().__init__()
        assert settings.network is not None
        self.settings, self.layout, self._token_width = settings, settings.network, token_width
        half, quarter, eighth, sixteenth = settings.network.widths
        self.stem = nn.ModuleList(
            [
                nn.Sequential(Convolution(12, half), Convolution(half, quarter, 2), Residual(quarter, 2)),
                nn.Sequential(Convolution(quarter, eighth, 2), Residual(eighth, 2)),
                Convolution(eighth, sixteenth, 2),
            ]
        )
        channels = token_width * len(settings.blocks)
        self.from_tokens = nn.Sequential(nn.BatchNorm2d(channels, affine=False), nn.Conv2d(channels, sixteenth, 1))
        self.context = nn.Sequential(*(Residual(sixteenth, 2) for _ in range(settings.network.context)))
        sampled = quarter + eighth + sixteenth
        self.embed = nn.Sequential(
            nn.LayerNorm(sampled),
            nn.Linear(sampled, _HIDDEN),
            nn.GELU(),
            nn.Linear(_HIDDEN, _EMBEDDING),
            nn.LayerNorm(_EMBEDDING),
        )
        self.to_logits = nn.Linear(_EMBEDDING, settings.network.types)
        self.to_appearance = nn.Sequential(
            nn.LayerNorm(sampled), nn.Linear(sampled, _EMBEDDING), nn.GELU(), nn.Linear(_EMBEDDING, 3)
        )
        self.width = settings.network.types + 3 + _EMBEDDING + sampled + token_width
        self.reach = 60 + 32 * settings.network.context
        """How many pixels from a nucleus the convolutions see."""

    def read_tokens(
        self, backbone: Backbone, pixels: Tensor, at_once: int | None = None, check: Check = lambda: None
    ) -> Tensor:
        """From (B, 3, H, W) bytes, whose sides are whole windows."""
        settings = self.settings
        return windowed_tokens(
            backbone, pixels / 255, settings.patch_size, settings.blocks, self.layout.window, at_once, check
        )

    def forward(self, pixels: Tensor, tokens: Tensor, points: Tensor, sees_tokens: Tensor | None = None) -> Described:
        """`points` are the (B, nuclei, 2) columns and rows of pixels. Training hides some crops' tokens."""
        # The square root spreads out the pale tones, in which a weak counterstain lies.
        darkness = (1 - pixels / 256).sqrt() * 4 - 2
        features = functional.pixel_unshuffle(darkness.to(tokens.dtype), 2).contiguous(
            memory_format=torch.channels_last
        )
        maps = []
        for stage in self.stem:
            maps.append(features := stage(features))
        seen = self.from_tokens(tokens)
        seen = seen if sees_tokens is None else seen * sees_tokens[:, None, None, None]
        maps[-1] = self.context(features + seen)
        # A strided convolution's cell lies over the first of its two inputs, and a token over its whole patch.
        own = torch.cat([_at(each, points - 0.5, 4 << level) for level, each in enumerate(maps)], dim=-1)
        patch = self.settings.patch_size
        last_block = _at(tokens[:, -self._token_width :], points - (patch - 1) / 2, patch)
        embedding = self.embed(own)
        return Described(
            self.to_logits(embedding), embedding, self.to_appearance(own), torch.cat([own, last_block], -1)
        )


def _at(maps: Tensor, points: Tensor, stride: int) -> Tensor:
    """(B, C, H, W) maps, interpolated at (B, N, 2) pixels from their first cell. Gives (B, N, C)."""
    height, width = maps.shape[-2:]
    x, y = (points[..., 0] / stride).clamp(0, width - 1), (points[..., 1] / stride).clamp(0, height - 1)
    left, top = x.long().clamp(max=width - 2), y.long().clamp(max=height - 2)
    across, down = (x - left)[..., None], (y - top)[..., None]
    # Unlike grid_sample, this needs no float32 copy of the maps.
    first = top * width + left
    corners = torch.stack([first, first + 1, first + width, first + width + 1], dim=1).flatten(1)
    cells = maps.flatten(2).mT.gather(1, corners[..., None].expand(-1, -1, maps.shape[1]))
    a, b, c, d = cells.float().unflatten(1, (4, -1)).unbind(1)
    return torch.lerp(torch.lerp(a, b, across), torch.lerp(c, d, across), down).to(maps.dtype)
