"""The tokens that one head has read in a tile, kept for the next head.

A window is known by its pixels and by how it was read, so a head is only ever given what it would have computed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_pluto.arrays import Pixels
from napari_pluto.models.runtime.fallback import Placement


class Reading(NamedTuple):
    """All that a window's tokens depend on, but for its pixels."""

    fingerprint: str
    placement: Placement
    patch_size: int
    blocks: tuple[int, ...]
    window: int


class KnownTokens:
    """Pixels are (H, W, 3) in whole windows, and their tokens (1, C, H / patch, W / patch)."""

    def __init__(self) -> None:
        self._tokens: dict[tuple[Reading, bytes], Tensor] = {}

    def keep(self, reading: Reading, pixels: Pixels, tokens: Tensor) -> None:
        side = reading.window // reading.patch_size
        squares = (square for row in tokens[0].permute(1, 2, 0).split(side) for square in row.split(side, dim=1))
        self._tokens.update(zip(_keys(reading, pixels), squares, strict=True))

    def of(self, reading: Reading, pixels: Pixels, compute: Callable[[Pixels], Tensor]) -> Tensor:
        """`compute` is given the windows that are not known, one above the other."""
        keys = _keys(reading, pixels)
        if unknown := b"".join(key[1] for key in keys if key not in self._tokens):
            column = np.frombuffer(bytearray(unknown), np.uint8).reshape(-1, reading.window, 3)
            self.keep(reading, column, compute(column))
        squares = torch.stack([self._tokens[key] for key in keys]).unflatten(0, (len(pixels) // reading.window, -1))
        return squares.transpose(1, 2).flatten(2, 3).flatten(0, 1)[None].permute(0, 3, 1, 2)


def _keys(reading: Reading, pixels: Pixels) -> list[tuple[Reading, bytes]]:
    side = reading.window
    windows = pixels.reshape(len(pixels) // side, side, -1, side, 3).swapaxes(1, 2)
    return [(reading, window.tobytes()) for row in windows for window in row]
