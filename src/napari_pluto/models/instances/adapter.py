"""A ViT-Adapter (Chen et al., 2022) around the frozen backbone.

A small convolutional network gives a spatial prior. Before each stage of the backbone an injector adds the prior to
the tokens, and after it an extractor adds the tokens to the prior. Unlike the original's, the prior is as narrow as
the head and not as wide as the tokens, which makes the adapter far cheaper than the backbone.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from napari_pluto.errors import Check
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.card import DetectorSettings
from napari_pluto.models.instances.deformable_attention import DeformableAttention
from napari_pluto.models.instances.feature_pyramid import STRIDES, TokenMaps, resized
from napari_pluto.models.layers import Convolution, Residual

_LEVELS = len(STRIDES) - 1
"""The finest map is too large to attend from."""


class Injector(nn.Module):
    """Tokens and maps are (B, rows, columns, C), here and in `Extractor`."""

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        self.token_norm, self.prior_norm = nn.LayerNorm(token_width), nn.LayerNorm(width)
        self.attention = DeformableAttention(token_width, width, width, _LEVELS)
        # From zero, so that training starts from the backbone's own tokens.
        self.strength = nn.Parameter(torch.zeros(token_width))

    def forward(self, tokens: Tensor, prior: list[Tensor]) -> Tensor:
        change = self.attention(self.token_norm(tokens), [self.prior_norm(each) for each in prior])
        return tokens + (self.strength * change).to(tokens.dtype)


class Extractor(nn.Module):
    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        self.prior_norm, self.token_norm = nn.LayerNorm(width), nn.LayerNorm(token_width)
        self.attention = DeformableAttention(width, token_width, width, levels=1)
        self.mix_norm = nn.LayerNorm(width)
        self.mix = nn.Sequential(
            nn.Conv2d(width, width, 1),
            nn.Conv2d(width, width, 3, padding=1, groups=width),
            nn.GELU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, prior: list[Tensor], tokens: Tensor) -> list[Tensor]:
        normed = [self.token_norm(tokens)]
        prior = [each + self.attention(self.prior_norm(each), normed) for each in prior]
        return [each + self.mix(self.mix_norm(each).movedim(3, 1)).movedim(1, 3) for each in prior]


class ViTAdapter(nn.Module):
    def __init__(self, settings: DetectorSettings, patch_size: int, token_width: int) -> None:
        super().__init__()
        self.blocks, self.patch_size, width = settings.blocks, patch_size, settings.width
        stem = nn.Sequential(
            Convolution(3, width // 2, 2),
            Residual(width // 2, 1),
            Convolution(width // 2, width, 2),
            Residual(width, 1),
        )
        self.spatial_prior = nn.ModuleList([stem, *(Convolution(width, width, 2) for _ in range(_LEVELS))])
        self.injectors = nn.ModuleList(Injector(width, token_width) for _ in self.blocks)
        self.extractors = nn.ModuleList(Extractor(width, token_width) for _ in self.blocks)
        self.token_maps = TokenMaps(settings, patch_size, token_width)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in STRIDES)

    def forward(self, backbone: Backbone, pixels: Tensor, check: Check) -> list[Tensor]:
        """(B, 3, H, W) from 0 to 1, to (B, width, H / stride, W / stride) for each of `STRIDES`."""
        maps = [(pixels * 4 - 2.5).contiguous(memory_format=torch.channels_last)]
        for stage in self.spatial_prior:
            maps.append(stage(maps[-1]))
        finest, prior = maps[1], [each.movedim(1, 3) for each in maps[2:]]

        grid = [side // self.patch_size for side in pixels.shape[2:]]
        tokens, outputs = backbone.embed(pixels, self.patch_size), []
        for (first, last), inject, extract in zip(
            pairwise([0, *self.blocks]), self.injectors, self.extractors, strict=True
        ):
            check()
            patches = inject(tokens[:, 1:].unflatten(1, grid), prior)
            tokens = backbone.vit.blocks[first:last](torch.cat([tokens[:, :1], patches.flatten(1, 2)], dim=1))
            outputs.append(backbone.vit.norm(tokens[:, 1:]).unflatten(1, grid))
            prior = extract(prior, outputs[-1])

        coarse = [each.movedim(3, 1) for each in prior]
        maps = [finest + resized(coarse[0], list(finest.shape[2:])), *coarse]
        from_tokens = self.token_maps([each.movedim(3, 1) for each in outputs])
        return [norm(ours + theirs) for norm, ours, theirs in zip(self.norms, maps, from_tokens, strict=True)]
