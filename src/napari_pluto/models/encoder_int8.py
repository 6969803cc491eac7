"""Turning a whole ViT to eight bits, which takes more care than the four blocks under the nuclei head do.

Scales are fixed beforehand or belong to one token, so an embedding never depends on the rest of its batch.
"""

from typing import Any

import torch
from timm.layers.mlp import GluMlp, Mlp
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.models.calibration import one_thread, sample_tiles
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.models.encoder_network import plain_blocks, pooled
from napari_pluto.models.int8 import to_bytes

_FLOAT_BLOCKS = 1
"""The first block magnifies the faint differences within glass, and any rounding with them."""
_SAMPLES, _SAMPLE_TOKENS = 8, 800
_HEADROOM = 1.2
_LEAST_COSINE = 0.99
_MIDDLE = torch.tensor(128.5)
"""The byte for zero, and a half so that cutting off the fraction rounds."""


class _Product:
    """Of a matrix and bytes that count from 128. The rounding of its weights is made up for at the `usual` input."""

    def __init__(self, weight: Tensor, usual: Tensor, gelu: bool = False) -> None:
        # Without VNNI, the products of neighbours are added in 16 bits. That limits each pair's sum, not each weight.
        reach = torch.maximum((weight[:, ::2] + weight[:, 1::2]).abs().amax(dim=1), weight.abs().amax(dim=1))
        self._scales = reach.clamp(min=1e-12) / 127
        levels = (weight / self._scales[:, None]).round_()
        self._packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._output = (1.0, 0, torch.float32, *(("gelu", [], "none") if gelu else ("none", [], "")))
        self.bias = weight @ usual - self._scales * (levels @ (usual + 128))

    def __call__(self, values: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            to_bytes(values), 1.0, 0, self._packed, self._scales, self._zeros, self.bias, *self._output
        )


class _NormedLinear(nn.Module):
    """A LayerNorm and the layer after it. Normalised tokens are all of one size, so their range can be fixed."""

    def __init__(self, norm: nn.LayerNorm, layer: nn.Linear, seen: Tensor, gelu: bool = False) -> None:
        super().__init__()
        low, high = seen.amin(dim=0), seen.amax(dim=0)
        middle, reach = (low + high) / 2, (_HEADROOM * (high - low) / 2).clamp(min=1e-4)
        # Channels and the weights that read them share their outliers.
        steps = (reach / layer.weight.abs().amax(dim=0).clamp(min=1e-6)).sqrt()
        steps *= (reach / steps).max() / 127
        self._product = _Product(layer.weight * steps, (seen.mean(dim=0) - middle) / steps, gelu)
        self._product.bias += layer.forward(middle)
        self._norm = norm.weight / steps, (norm.bias - middle) / steps + _MIDDLE, norm.eps

    def forward(self, tokens: Tensor) -> Tensor:
        return self._product(functional.layer_norm(tokens, tokens.shape[-1:], *self._norm).clamp_(0, 255))


class _TokenLinear(nn.Module):
    """A layer whose input is scaled token by token, since a few are far larger than the rest. It overwrites them."""

    def __init__(self, layer: nn.Linear, seen: Tensor) -> None:
        super().__init__()
        mean, spread = seen.mean(dim=0), seen.std(dim=0)
        steps = ((spread + 0.1 * spread.mean() + 1e-9) / layer.weight.norm(dim=0).clamp(min=1e-9)).sqrt()
        self._product = _Product(layer.weight * steps, torch.zeros_like(mean))
        self._shift, self._gain, self._bias = -mean / steps, 1 / steps, layer.forward(mean)

    def forward(self, tokens: Tensor) -> Tensor:
        torch.addcmul(self._shift, tokens, self._gain, out=tokens)
        sizes = torch.maximum(tokens.amax(-1, keepdim=True), -tokens.amin(-1, keepdim=True)).clamp_(min=1e-9) / 127
        return self._product(tokens.mul_(1 / sizes).add_(_MIDDLE)).mul_(sizes).add_(self._bias)


@torch.no_grad()
def try_int8(vit: Any, settings: EmbeddingSettings) -> bool:
    """Change a fused float32 network in place, unless its layers do not allow it or its embeddings would stray."""
    blocks = [block for block in plain_blocks(vit)[_FLOAT_BLOCKS:] if _is_usual(block)]
    if not blocks:
        return False
    count = min(_SAMPLES, max(2, _SAMPLE_TOKENS // vit.patch_embed.num_patches))
    tiles = torch.from_numpy(sample_tiles(settings.tile_size, count + 1))
    with one_thread():
        changes = _calibrate(vit, blocks, tiles[:-1], settings)
        expected = pooled(vit, tiles[-1:], settings)
        originals = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
        for change in changes:
            setattr(*change)
        if torch.cosine_similarity(pooled(vit, tiles[-1:], settings), expected).min() >= _LEAST_COSINE:
            return True
    for original in originals:
        setattr(*original)
    return False


def _is_usual(block: Any) -> bool:
    layers = [layer for layer in block.modules() if isinstance(layer, nn.Linear)]
    return (
        type(block.mlp) in (Mlp, GluMlp)
        and all(isinstance(norm, nn.LayerNorm) and norm.bias is not None for norm in (block.norm1, block.norm2))
        and len(layers) == 4
        and all(layer.in_features % 2 == 0 for layer in layers)
    )


def _calibrate(
    vit: Any, blocks: list[Any], tiles: Tensor, settings: EmbeddingSettings
) -> list[tuple[nn.Module, str, nn.Module]]:
    """Each layer's owner, name and replacement, which is made as the samples pass, so that none of them are kept."""
    changes: list[tuple[nn.Module, str, nn.Module]] = []

    def watch(block: Any, owner: nn.Module, name: str, norm: str | None) -> Any:
        def replace(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
            seen = inputs[0].flatten(0, -2)
            if norm is None:
                changes.append((owner, name, _TokenLinear(layer, seen)))
                return
            gelu = type(owner) is Mlp and type(owner.act) is nn.GELU and owner.act.approximate == "none"
            changes.append((owner, name, _NormedLinear(getattr(block, norm), layer, seen, gelu)))
            changes.extend([(block, norm, nn.Identity()), *([(owner, "act", nn.Identity())] if gelu else [])])

        return getattr(owner, name).register_forward_pre_hook(replace)

    hooks = []
    for block in blocks:
        hooks += [watch(block, block.attn, "qkv", "norm1"), watch(block, block.attn, "proj", None)]
        hooks += [watch(block, block.mlp, "fc1", "norm2"), watch(block, block.mlp, "fc2", None)]
    pooled(vit, tiles, settings)
    for hook in hooks:
        hook.remove()
    return changes
