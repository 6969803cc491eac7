"""Turning a whole built-in backbone to eight bits. Fixed ranges, as under the nuclei head, lose too much here.

Each token has its own scale, so nothing is clipped, and no tile's values sway another's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.encoder.network import pooled
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.runtime.int8 import to_bytes
from napari_pluto.models.runtime.sample_tiles import one_thread, sample_tiles

_FLOAT_BLOCKS = 1
"""The first block magnifies the faint differences within glass, and any rounding with them."""
_SAMPLES, _SAMPLE_TOKENS, _SAMPLE_PATCHES = 8, 800, 7
_ZERO = 128
_PLAIN_FLOATS: tuple[object, ...] = (1.0, 0, torch.float32, "none", [], "")


class _TokenLinear(nn.Module):
    """An int8 linear layer that overwrites its input. `seen` is (N, inputs) samples, to centre and scale channels."""

    def __init__(self, layer: nn.Linear, seen: Tensor) -> None:
        super().__init__()
        mean, spread = seen.mean(dim=0), seen.std(dim=0)
        # Channels share their outliers with the weights that read them.
        steps = ((spread + 0.1 * spread.mean() + 1e-9) / layer.weight.norm(dim=0).clamp(min=1e-9)).sqrt()
        self._shift, self._gain, self._bias = -mean / steps, 1 / steps, layer.forward(mean)
        weight = layer.weight * steps
        # Without VNNI, the products of neighbours are added in 16 bits. That limits each pair's sum, not each weight.
        reach = torch.maximum((weight[:, ::2] + weight[:, 1::2]).abs().amax(dim=1), weight.abs().amax(dim=1))
        scales = reach.clamp(min=1e-12) / 127
        levels = (weight / scales[:, None]).round_()
        packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self._weighing = packed, scales, torch.zeros(len(scales), dtype=torch.long), -_ZERO * scales * levels.sum(dim=1)

    def forward(self, tokens: Tensor) -> Tensor:
        torch.addcmul(self._shift, tokens, self._gain, out=tokens)
        sizes = torch.maximum(tokens.amax(-1, keepdim=True), -tokens.amin(-1, keepdim=True)).clamp_(min=1e-9) / 127
        coded = to_bytes(tokens.mul_(1 / sizes).add_(_ZERO + 0.5))
        found = torch.ops.onednn.qlinear_pointwise(coded, 1.0, 0, *self._weighing, *_PLAIN_FLOATS)
        return torch.addcmul(self._bias, found, sizes, out=found)


def to_int8(vit: Any, settings: EmbeddingSettings) -> None:
    """Change a fused float32 network in place."""
    count = min(_SAMPLES, max(2, _SAMPLE_TOKENS // vit.patch_embed.num_patches))
    _blocks_to_int8(
        vit.blocks, lambda: pooled(vit, torch.from_numpy(sample_tiles(settings.tile_size, count)), settings)
    )


def backbone_to_int8(backbone: Backbone, patch_size: int, window: int | None = None) -> None:
    """Likewise for a head that reads patch tokens. `window` is the side of what it will be given, if that is fixed."""
    samples = torch.from_numpy(sample_tiles(window or _SAMPLE_PATCHES * patch_size, _SAMPLES)).permute(0, 3, 1, 2) / 255
    _blocks_to_int8(backbone.vit.blocks, lambda: backbone(samples, patch_size))


@torch.no_grad()
def _blocks_to_int8(blocks: Any, run_samples: Callable[[], object]) -> None:
    """`run_samples` passes some tissue through all the blocks, once."""

    def replace(owner: nn.Module, name: str, layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        setattr(owner, name, _TokenLinear(layer, inputs[0].flatten(0, -2)))

    # Each layer is replaced as the samples pass through it, so none of them need be kept.
    for block in blocks[_FLOAT_BLOCKS:]:
        for owner, name in ((block.attn, "qkv"), (block.attn, "proj"), (block.mlp, "fc1"), (block.mlp, "fc2")):
            getattr(owner, name).register_forward_pre_hook(partial(replace, owner, name))
    with one_thread():
        run_samples()
