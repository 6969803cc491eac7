"""Building a timm ViT for one size of tile and of patch, which takes bytes."""

import math
from typing import Any

import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.checkpoint import Checkpoint, Normalisation, create, create_empty
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.files import damaged_backbone
from napari_pluto.models.backbone.vit import fold_layer_scales, resize_patch_kernel
from napari_pluto.models.backbone.weightless import weightless


class BytePatches(nn.Module):
    """The patch convolution as one matrix product on channels-last bytes, with the normalisation folded in."""

    def __init__(self, layer: nn.Conv2d, normalisation: Normalisation) -> None:
        super().__init__()
        self.side, self.dtype = layer.weight.shape[-1], torch.float32
        kernel = layer.weight.permute(0, 2, 3, 1).double() / torch.tensor(normalisation.std)
        bias = (0 if layer.bias is None else layer.bias) - (kernel * torch.tensor(normalisation.mean)).sum((1, 2, 3))
        with weightless():
            self.linear: nn.Module = nn.Linear(kernel[0].numel(), len(kernel))
        weights = {"weight": (kernel / 255).float().reshape(len(kernel), -1), "bias": bias.float()}
        self.linear.load_state_dict(weights, assign=True)

    def forward(self, pixels: Tensor) -> Tensor:
        count, _, height, width = pixels.shape
        cut = pixels.permute(0, 2, 3, 1).reshape(count, height // self.side, self.side, width // self.side, -1)
        patches = cut.transpose(2, 3).flatten(3).float()
        return self.linear(patches).to(self.dtype).permute(0, 3, 1, 2)


@torch.no_grad()
def build_network(checkpoint: Checkpoint, settings: EmbeddingSettings) -> Any:
    """In float32 on the CPU. Its `forward_features` takes (B, 3, S, S) bytes, and stops at the settings' depth."""
    depth = settings.blocks(checkpoint.depth)
    patch_size = (
        settings.patch_size or checkpoint.usual_patch_size or checkpoint.weights["patch_embed.proj.weight"].shape[-1]
    )
    grid = settings.grid(patch_size)
    try:
        vit = resized_vit(checkpoint, patch_size, grid)
    except (AssertionError, ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise damaged_backbone(checkpoint.name, error) from error
    vit.blocks = vit.blocks[:depth]
    vit.patch_embed.proj = BytePatches(vit.patch_embed.proj, checkpoint.normalisation)
    return vit.eval().requires_grad_(False)


def resized_vit(checkpoint: Checkpoint, patch_size: int, grid: int) -> Any:
    if checkpoint.arguments.get("depth", checkpoint.depth) != checkpoint.depth:
        raise ValueError(f"it has {checkpoint.depth} blocks, and its configuration says otherwise")
    arguments = checkpoint.arguments | {"depth": checkpoint.depth, "num_classes": 0, "in_chans": 3}
    arguments |= {"img_size": grid * patch_size, "patch_size": patch_size}
    vit = create_empty(checkpoint.architecture, **arguments)

    weights = dict(checkpoint.weights)
    if (kernel := weights["patch_embed.proj.weight"]).shape[-1] != patch_size:
        weights["patch_embed.proj.weight"] = resize_patch_kernel(kernel, patch_size)
    if "pos_embed" in weights and getattr(vit, "pos_embed", None) is not None:
        prefix = vit.pos_embed.shape[1] - grid**2
        if math.isqrt(patches := weights["pos_embed"].shape[1] - prefix) ** 2 != patches:
            raise ValueError("its positions form no square grid")
        weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], [grid, grid], num_prefix_tokens=prefix)

    wanted, found = ({name: tensor.shape for name, tensor in each.items()} for each in (vit.state_dict(), weights))
    if misfits := sorted(wanted.items() ^ found.items()):
        raise ModelError(
            f"{checkpoint.name} is damaged, or is not the ViT that its configuration names: {misfits[0][0][:80]!r} is "
            "missing, extra or of another shape. Copy or download it again."
        )
    if list(vit.buffers()):  # Such as rotary positions, which are computed and not stored.
        vit = create(checkpoint.architecture, **arguments)
    vit.load_state_dict(weights, assign=True)
    return vit


def set_precision(vit: Any, dtype: torch.dtype) -> None:
    # The patch kernel stays in float32, since a resized one would magnify rounding.
    for parameter in set(vit.parameters()) - set(vit.patch_embed.proj.parameters()):
        parameter.data = parameter.data.to(dtype)
    vit.patch_embed.proj.dtype = dtype


@torch.no_grad()
def fuse(vit: Any) -> None:
    for block in vit.blocks:
        if type(block) is Block:
            fold_layer_scales(block)


def pooled(vit: Any, pixels: Tensor, settings: EmbeddingSettings) -> Tensor:
    """The float32 embeddings of (B, S, S, 3) bytes. Registers are left out."""
    tokens = vit.forward_features(pixels.permute(0, 3, 1, 2))
    has_class = getattr(vit, "cls_token", None) is not None
    parts = [(tokens[:, 0] if has_class else vit.forward_head(tokens, pre_logits=True)).float()]
    patches = tokens[:, vit.num_prefix_tokens :].float()
    if "mean" in settings.pooling:
        parts.append(patches.mean(dim=1))
    if "centre" in settings.pooling:
        # Each token counts by how much of the central square it covers.
        half, grid = settings.tile_size / 2, math.isqrt(patches.shape[1])
        edges = torch.linspace(-half, half, grid + 1, device=tokens.device)
        shares = edges.clamp(-settings.stride / 2, settings.stride / 2).diff() / settings.stride
        parts.append((patches * shares.outer(shares).view(-1, 1)).sum(dim=1))
    return torch.cat(parts, dim=1)
