"""The frozen ViT-S, with FlexiViT's patch size chosen at each call."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers.patch_embed import resample_patch_embed
from timm.layers.pos_embed import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone import starting_weights
from napari_pluto.models.backbone.weightless import weightless
from napari_pluto.models.cards import BackboneRecord
from napari_pluto.models.runtime.device import has_only_float16
from napari_pluto.progress import SILENT, Progress

_HUB_TO_TIMM = {
    r"^(vit|dinov2|dinov2_with_registers)\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"intermediate\.dense|mlp\.(weights_in|w12)": "mlp.fc1",
    r"output\.dense|mlp\.(weights_out|w3)": "mlp.fc2",
}


@dataclass(frozen=True)
class Tokens:
    cls: Tensor  # (B, D)
    patches: Tensor  # (B, D, rows, columns)


class Backbone(nn.Module):
    def __init__(
        self,
        vit: VisionTransformer,
        record: BackboneRecord,
        mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
        deviation: Sequence[float] = IMAGENET_DEFAULT_STD,
    ) -> None:
        super().__init__()
        self.vit = vit.eval().requires_grad_(False)
        self.record, self._mean, self._deviation = record, tuple(mean), tuple(deviation)
        self.width: int = vit.embed_dim
        self.depth = len(vit.blocks)
        self._resized_positions: dict[tuple[object, ...], Tensor] = {}
        self._mixes_float16 = False

    def forward(self, pixels: Tensor, patch_size: int = 16, blocks: Sequence[int] = ()) -> list[Tokens]:
        """Normalised tokens after each of `blocks` (from 1; by default the last). Later ones are not run.

        `pixels` is (B, 3, H, W) from 0 to 1, and its sides are multiples of `patch_size`.
        """
        blocks = blocks or (self.depth,)
        if not all(1 <= block <= self.depth for block in blocks):
            raise ValueError(f"blocks must be from 1 to {self.depth}, not {blocks}")
        grid = [side // patch_size for side in pixels.shape[-2:]]
        tokens = self.embed(pixels, patch_size)
        found = {}
        for number, block in enumerate(self.vit.blocks[: max(blocks)], start=1):
            with torch.autocast(tokens.device.type, torch.float16) if self._mixes_float16 else nullcontext():
                tokens = block(tokens)
            if number in blocks:
                normed = self.vit.norm(tokens)
                found[number] = Tokens(normed[:, 0], normed[:, 1:].unflatten(1, grid).permute(0, 3, 1, 2))
        return [found[block] for block in blocks]

    @torch.no_grad()
    def fuse(self, depth: int) -> None:
        """Drop the blocks past `depth`, and fold each layer scale into the layer before it."""
        self.vit.blocks, self.depth = self.vit.blocks[:depth], depth
        for block in self.vit.blocks:
            fold_layer_scales(block)

    def for_training_on(self, device: torch.device) -> Self:
        """Move to the device. A GPU without bfloat16 runs the blocks in float16: no gradients can underflow there."""
        self._mixes_float16 = has_only_float16(device)
        return self.to(device)

    def set_precision(self, dtype: torch.dtype) -> None:
        """The embeddings stay in float32, since the pseudo-inverse would magnify their rounding."""
        self.vit.blocks.to(dtype)
        self.vit.norm.to(dtype)

    @property
    def dtype(self) -> torch.dtype:
        return next(self.vit.norm.parameters()).dtype

    def embed(self, pixels: Tensor, patch_size: int) -> Tensor:
        """What the first block takes: (B, 1 + patches, D), with the class token first."""
        height, width = pixels.shape[-2:]
        if height % patch_size or width % patch_size:
            raise ValueError(f"{width} × {height} px cannot be cut into patches of {patch_size}")
        grid = [height // patch_size, width // patch_size]
        mean, deviation = (_channel_values(values, pixels.device) for values in (self._mean, self._deviation))
        projection = self.vit.patch_embed.proj
        kernel = resize_patch_kernel(projection.weight, patch_size)
        patches = functional.conv2d((pixels - mean) / deviation, kernel, projection.bias, stride=patch_size)
        assert self.vit.cls_token is not None
        tokens = torch.cat([self.vit.cls_token.expand(len(pixels), -1, -1), patches.flatten(2).mT], dim=1)
        return (tokens + self._positions(grid, tokens.device)).to(self.dtype)

    def _positions(self, grid: list[int], device: torch.device) -> Tensor:
        if (key := (*grid, device)) not in self._resized_positions:
            assert self.vit.pos_embed is not None
            # Not every device has antialiased bicubic resizing.
            self._resized_positions[key] = resample_abs_pos_embed(self.vit.pos_embed.cpu(), grid).to(device)
        return self._resized_positions[key]


def fold_layer_scales(block: Any) -> None:
    if isinstance(block.ls1, nn.Identity):
        return
    for layer, scale in ((block.attn.proj, block.ls1), (block.mlp.fc2, block.ls2)):
        layer.weight = nn.Parameter(layer.weight * scale.gamma[:, None], requires_grad=False)
        if layer.bias is not None:
            layer.bias = nn.Parameter(layer.bias * scale.gamma, requires_grad=False)
    block.ls1 = block.ls2 = nn.Identity()


def resize_patch_kernel(kernel: Tensor, patch_size: int) -> Tensor:
    """FlexiViT's resize of a (D, 3, P, P) kernel: the pseudo-inverse of a bilinear resize of the patch."""
    matrix = _resize_matrix(kernel.shape[-1], patch_size, kernel.device)
    return (kernel.flatten(2) @ matrix).unflatten(2, (patch_size, patch_size))


@lru_cache
def _channel_values(values: tuple[float, ...], device: torch.device) -> Tensor:
    # Kept, because each copy to a GPU waits for all the work before it.
    with torch.inference_mode(False):
        return torch.tensor(values, device=device)[:, None, None]


@lru_cache
def _resize_matrix(old: int, new: int, device: torch.device) -> Tensor:
    # The resize is linear, so resizing a basis once saves a pseudo-inverse at every call.
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        basis = torch.eye(old * old).reshape(-1, 1, old, old)
        return resample_patch_embed(basis, [new, new], interpolation="bilinear").flatten(1).to(device)


def load_backbone(path: Path | None = None, progress: Progress = SILENT) -> Backbone:
    """Load DINOv2 ViT-S weights in Hugging Face's layout; by default, the pinned starting weights."""
    path = path or starting_weights.find_backbone_file(progress)
    with weightless():
        vit = timm.create_model("vit_small_patch14_dinov2", weight_init="skip")
    assert isinstance(vit, VisionTransformer)
    try:
        weights = to_timm(load_file(path))
        vit.load_state_dict(weights, strict=True, assign=True)
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise ModelError(f"{path} is damaged, or is no DINOv2 ViT-S. Replace it with {starting_weights.URL}") from error
    record = BackboneRecord(
        id=starting_weights.REPOSITORY, revision=starting_weights.REVISION, fingerprint=fingerprint_of(weights)
    )
    return Backbone(vit, record)


def to_timm(hub_weights: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in hub_weights.items():
        for pattern, replacement in _HUB_TO_TIMM.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor.float()
    weights.pop("mask_token", None)
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    return weights


def fingerprint_of(weights: dict[str, Tensor]) -> str:
    # Taken in float16, so that a half-size copy of a backbone is the same backbone.
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].half().contiguous().numpy().data)
    return digest.hexdigest()
