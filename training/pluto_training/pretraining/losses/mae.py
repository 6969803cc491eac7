"""MAE: a shallow decoder paints the patches that the encoder was not shown, at any patch size."""

import math
from functools import lru_cache

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

_HEAD_WIDTH = 32


class Decoder(nn.Module):
    def __init__(self, encoder_width: int, width: int, depth: int, largest_patch: int) -> None:
        super().__init__()
        self.entry = nn.Linear(encoder_width, width)
        self.mask_token = nn.Parameter(torch.zeros(width))
        self.blocks = nn.Sequential(*(Block(width, width // _HEAD_WIDTH, qkv_bias=True) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        # From zero, so that an untrained decoder sends no noise into a trained encoder.
        self.kernel = nn.Parameter(torch.zeros(width, 3, largest_patch, largest_patch))
        self.bias = nn.Parameter(torch.zeros(3, 1, 1))

    def forward(self, cls: Tensor, seen: Tensor, kept: Tensor, grid: int, patch_size: int) -> Tensor:
        """A (B, 3, S, S) picture from the (B, M, D) tokens of the patches at the (B, M) places `kept`."""
        seen = self.entry(seen).float()
        tokens = self.mask_token.expand(len(seen), grid**2, -1).scatter(1, kept[..., None].expand_as(seen), seen)
        tokens = torch.cat([self.entry(cls)[:, None], tokens + _positions(grid, patch_size, seen)], dim=1)
        tokens = self.norm(self.blocks(tokens))[:, 1:]
        # A patch's pixels are linear in the kernel, so shrinking the kernel shrinks the patch.
        with torch.autocast(tokens.device.type, enabled=False):
            shrink = _shrinking_matrix(self.kernel.shape[-1], patch_size, tokens.device)
            kernel = shrink.T @ self.kernel @ shrink
        return functional.conv_transpose2d(tokens.mT.unflatten(2, (grid, grid)), kernel, stride=patch_size) + self.bias


@lru_cache
def _shrinking_matrix(old: int, new: int, device: torch.device) -> Tensor:
    """An antialiased bilinear resize of one axis, as an (old, new) matrix. MPS lacks the resize's own gradient."""
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        basis = torch.eye(old)[None, None]
        return functional.interpolate(basis, (old, new), mode="bilinear", antialias=True)[0, 0].to(device)


def _positions(grid: int, patch_size: int, like: Tensor) -> Tensor:
    """Waves over the patches' centres in pixels, so that a distance means the same at each patch size."""
    centres = (torch.arange(grid) + 0.5) * patch_size
    angles = centres[:, None] * 2 * math.pi / torch.logspace(4.5, 10, like.shape[-1] // 4, 2)
    waves = torch.cat([angles.sin(), angles.cos()], dim=1).to(like.device)
    return torch.cat([waves.repeat_interleave(grid, dim=0), waves.repeat(grid, 1)], dim=1)


def hidden_pixels(kept: Tensor, grid: int, patch_size: int) -> Tensor:
    """(B, 1, S, S): 1 where the encoder was not shown the picture."""
    hidden = torch.ones(len(kept), grid**2, device=kept.device).scatter(1, kept, 0).view(-1, 1, grid, grid)
    return hidden.repeat_interleave(patch_size, dim=2).repeat_interleave(patch_size, dim=3)


def mae_loss(painted: Tensor, truth: Tensor, hidden: Tensor) -> Tensor:
    """The mean squared error of the hidden pixels."""
    return ((painted.float() - truth) * hidden).square().mean() / hidden.mean()
