"""A ViT that can be trained at any patch size, with some patches hidden or left out."""

import math
from functools import lru_cache

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.models.backbone.checkpoint import Normalisation
from napari_pluto.models.backbone.vit import resize_patch_kernel


class FlexibleVit(nn.Module):
    def __init__(self, vit: VisionTransformer, normalisation: Normalisation) -> None:
        super().__init__()
        self.vit, self.width = vit, int(vit.embed_dim)
        self.mean = nn.Buffer(255 * torch.tensor(normalisation.mean).view(3, 1, 1), persistent=False)
        self.deviation = nn.Buffer(255 * torch.tensor(normalisation.std).view(3, 1, 1), persistent=False)

    def normalised(self, pixels: Tensor) -> Tensor:
        """(B, 3, S, S) from (B, S, S, 3) bytes."""
        return (pixels.permute(0, 3, 1, 2) - self.mean) / self.deviation

    def to_bytes(self, pictures: Tensor) -> Tensor:
        return (pictures * self.deviation + self.mean).round().clamp(0, 255).byte().permute(0, 2, 3, 1)

    def patches(self, pixels: Tensor, patch_size: int) -> Tensor:
        """(B, N, D), row by row. Each depends on its own pixels alone."""
        projection = self.vit.patch_embed.proj
        # In float32, since a resized kernel would magnify rounding.
        with torch.autocast(pixels.device.type, enabled=False):
            kernel = resize_patch_kernel(projection.weight, patch_size)
            patches = functional.conv2d(self.normalised(pixels), kernel, projection.bias, stride=patch_size)
        return self.vit.patch_embed.norm(patches.flatten(2).mT)

    def forward(self, patches: Tensor, kept: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The (B, D) class tokens and (B, N, D) patch tokens. With the (B, M) places `kept`, of those patches alone."""
        prefix, positions = self._prefix_and_positions(math.isqrt(patches.shape[1]))
        tokens = patches + positions
        if kept is not None:
            tokens = tokens.take_along_dim(kept[..., None], dim=1)
        tokens = torch.cat([prefix.expand(len(tokens), -1, -1), tokens], dim=1)
        tokens = self.vit.norm(self.vit.blocks(self.vit.norm_pre(tokens)))
        return tokens[:, 0], tokens[:, prefix.shape[1] :]

    def _prefix_and_positions(self, grid: int) -> tuple[Tensor, Tensor]:
        prefix = torch.cat([token for token in (self.vit.cls_token, self.vit.reg_token) if token is not None], dim=1)
        assert self.vit.pos_embed is not None
        positions: Tensor = self.vit.pos_embed
        if not self.vit.no_embed_class:
            prefix, positions = prefix + positions[:, : prefix.shape[1]], positions[:, prefix.shape[1] :]
        with torch.autocast(prefix.device.type, enabled=False):
            return prefix, _resize_matrix(math.isqrt(positions.shape[1]), grid, prefix.device) @ positions


@lru_cache
def _resize_matrix(old: int, new: int, device: torch.device) -> Tensor:
    """timm's resize of positions as a matrix, whose gradient every device has."""
    basis = torch.eye(old * old).view(1, -1, old, old)
    return functional.interpolate(basis, new, mode="bicubic", antialias=True).flatten(2)[0].T.to(device)
