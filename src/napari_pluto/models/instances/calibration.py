"""Turning a backbone and its head to eight bits, with ranges that are measured on one fixed picture."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.layers import Convolution, Residual
from napari_pluto.models.runtime.int8 import Int8Convolution, Int8Linear, Range, coding_for
from napari_pluto.models.runtime.sample_tiles import one_thread, sample_picture


@torch.no_grad()
def to_int8(backbone: Backbone, head: nn.Module, window: int, predict: Callable[[Tensor], object]) -> None:
    """Change a fused float32 backbone and head in place. They can then only predict.

    `predict` passes (H, W, 3) bytes through both. The backbone's ranges do not depend on the head, so two heads that
    read the same windows get the same tokens.
    """
    seen = _measure_ranges(backbone, head, window, predict)
    block: Any
    for block in backbone.vit.blocks:
        attention, mlp = block.attn, block.mlp
        attention.qkv, attention.proj = (
            Int8Linear(layer, coding_for(seen[layer], layer.weight)) for layer in (attention.qkv, attention.proj)
        )
        hidden = coding_for(seen[mlp.fc2])
        mlp.fc1 = Int8Linear(mlp.fc1, coding_for(seen[mlp.fc1], mlp.fc1.weight), hidden, gelu=True)
        mlp.act, mlp.fc2 = nn.Identity(), Int8Linear(mlp.fc2, hidden)

    # Within a residual, one convolution hands bytes straight to the next.
    chains: list[Any] = [list(layer) for layer in head.modules() if isinstance(layer, Residual)]
    chained = {layer for chain in chains for layer in chain}
    chains += [[layer] for layer in head.modules() if isinstance(layer, Convolution) and layer not in chained]
    for first, *others in chains:
        codings = [coding_for(seen[first[0]], first[0].weight), *(coding_for(seen[layer[0]]) for layer in others)]
        for layer, coding, output in zip([first, *others], codings, [*codings[1:], None], strict=True):
            layer[0], layer[2] = Int8Convolution(layer[0], coding, output), nn.Identity()


def _measure_ranges(
    backbone: Backbone, head: nn.Module, window: int, predict: Callable[[Tensor], object]
) -> dict[nn.Module, Range]:
    seen = {}

    def record(channel_axis: int, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].movedim(channel_axis, -1).flatten(0, -2)
        seen[layer] = Range(values.amin(dim=0), values.amax(dim=0))

    hooks = [
        layer.register_forward_pre_hook(partial(record, -1 if isinstance(layer, nn.Linear) else 1))
        for layer in (*backbone.modules(), *head.modules())
        if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    picture = sample_picture()
    extra = -len(picture) % window
    with one_thread():
        predict(torch.from_numpy(np.pad(picture, [(0, extra), (0, extra), (0, 0)], "wrap")))
    for hook in hooks:
        hook.remove()
    return seen
