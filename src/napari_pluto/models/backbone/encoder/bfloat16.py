"""Faster kernels for a backbone in bfloat16 on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

_FEW_TOKENS = 800
"""With up to this many tokens, a tile's attention scores stay in the cache."""


class _PackedLinear(nn.Module):
    """A linear layer whose weights are laid out for oneDNN once, not at every call."""

    def __init__(self, layer: nn.Linear, gelu: bool = False) -> None:
        super().__init__()
        self._weighing = torch.ops.mkldnn._reorder_linear_weight(layer.weight, _FEW_TOKENS), layer.bias
        self._activation: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, *self._weighing, *self._activation)


def tune_for_bfloat16(vit: Any) -> None:
    """Change a built-in backbone in place, once it is in bfloat16."""
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return
    vit.patch_embed.proj.linear = _PackedLinear(vit.patch_embed.proj.linear)
    for block in vit.blocks:
        attention, mlp = block.attn, block.mlp
        # torch's fused attention is no faster in bfloat16 than in float32, and plain products are.
        attention.fused_attn = vit.patch_embed.num_patches > _FEW_TOKENS
        attention.qkv, attention.proj = _PackedLinear(attention.qkv), _PackedLinear(attention.proj)
        mlp.fc1, mlp.act, mlp.fc2 = _PackedLinear(mlp.fc1, gelu=True), nn.Identity(), _PackedLinear(mlp.fc2)
