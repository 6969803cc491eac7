"""Turning a backbone and its head to eight bits, with ranges that are measured on one fixed picture."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from skimage import data
from torch import Tensor, nn

from napari_pluto.arrays import Pixels
from napari_pluto.models.backbone import Backbone
from napari_pluto.models.hover import Convolution, HoverHead, Residual, predict_maps
from napari_pluto.models.int8 import Int8Convolution, Int8Linear, Range, coding_for

_CELL = 96
_HUES = ([0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 2, 0])
"""Orders of the channels, which turn brown and blue into the purples and pinks of H&E."""
_DENSITIES = (0.5, 1, 2, 3.5)


@torch.no_grad()
def to_int8(backbone: Backbone, head: HoverHead) -> None:
    """Change a float32 backbone and a fused head in place. They can then only predict, and only together."""
    seen = _measure_ranges(backbone, head)
    block: Any
    for block in backbone.vit.blocks[: max(head.settings.blocks)]:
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


def _measure_ranges(backbone: Backbone, head: HoverHead) -> dict[nn.Module, Range]:
    seen = {}

    def record(channel_axis: int, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].movedim(channel_axis, -1).flatten(0, -2)
        seen[layer] = Range(values.amin(dim=0), values.amax(dim=0))

    hooks = [
        layer.register_forward_pre_hook(partial(record, -1 if isinstance(layer, nn.Linear) else 1))
        for layer in (*backbone.modules(), *head.modules())
        if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    picture = _picture()
    extra = -len(picture) % head.settings.window
    with one_thread():
        predict_maps(backbone, head, torch.from_numpy(np.pad(picture, [(0, extra), (0, extra), (0, 0)], "wrap")))
    for hook in hooks:
        hook.remove()
    return seen


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums would otherwise round by the number of cores, and the ranges with them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def sample_tiles(side: int, count: int) -> Pixels:
    """(count, side, side, 3): real tissue in many hues and densities, the first two beside glass and ink."""
    tissue = data.immunohistochemistry()
    tiles = np.empty((count, side, side, 3))
    for number, tile in enumerate(tiles):
        piece = tissue.take(np.arange(side) + 97 * number, 0, mode="wrap").take(
            np.arange(side) + 173 * number, 1, mode="wrap"
        )
        tile[:] = (piece[..., _HUES[number % 4]] / 255) ** _DENSITIES[(number + number // 4) % 4]
    tiles[0, : side // 2], tiles[1, : side // 4], tiles[1, -side // 4 :] = 1, 0.95, 0
    return (tiles * 255).astype(np.uint8)


def _picture() -> Any:
    """Real tissue in four hues, from very pale to very dark, with some glass and some ink."""
    tissue = data.immunohistochemistry() / 255
    picture = np.empty((len(_HUES), _CELL, len(_DENSITIES), _CELL, 3))
    for number, ((row, hue), (column, density)) in enumerate(product(enumerate(_HUES), enumerate(_DENSITIES))):
        top, left = np.multiply(divmod(number * 7 % 25, 5), _CELL)
        picture[row, :, column] = tissue[top : top + _CELL, left : left + _CELL, hue] ** density
    picture[0, : _CELL // 2, 0], picture[0, : _CELL // 3, -1] = 1, 0
    return (picture.reshape(len(_HUES) * _CELL, -1, 3) * 255).astype(np.uint8)
