"""Pillow's Lanczos resize, but for rounding, as small matrix products: several times faster, and free of the GIL."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from napari_pluto.arrays import Pixels
from napari_pluto.geometry import Box

LOBES = 3
# OpenBLAS runs a product of up to this many multiplications on the calling thread, and not on the network's cores.
_ONE_THREAD = 2**18


def resize(pixels: Pixels, box: Box, width: int, height: int) -> Pixels:
    """The (height, width, 3) picture of a box within `pixels`, made a band of rows at a time to stay in the cache."""
    tops, down = _weights(pixels.shape[0], box.top, box.bottom, height)
    lefts, across = _weights(pixels.shape[1], box.left, box.right, width)
    _, band, reach = down.shape
    down = np.ascontiguousarray(down.swapaxes(1, 2))
    samples = pixels.reshape(len(pixels), -1)
    run = 3 * max(1, min(pixels.shape[1], _ONE_THREAD // (3 * band * reach)))
    runs = -(-samples.shape[1] // run)
    rows = np.zeros((reach, runs * run), np.float32)
    # The first product turns the band on its side, so that the second mixes whole rows of it too.
    turned = np.empty((runs, run, band), np.float32)
    windows = sliding_window_view(turned.reshape(-1, 3 * band), across.shape[2], axis=0).swapaxes(1, 2)
    # Evenly spaced windows are a view. Any others must be copied.
    is_even = len(gaps := np.unique(np.diff(lefts))) == 1 and gaps[0] > 0
    chosen = slice(lefts[0], lefts[-1] + 1, gaps[0]) if is_even else lefts
    resized = np.empty((len(tops), band, width, 3), np.uint8)
    for top, weights, target in zip(tops, down, resized, strict=True):
        rows[:, : samples.shape[1]] = samples[top : top + reach]
        np.matmul(rows.reshape(reach, runs, run).transpose(1, 2, 0), weights, out=turned)
        mixed = across @ windows[chosen]
        mixed += 0.5
        rounded = mixed.clip(0, 255, out=mixed).astype(np.uint8)
        for channel in range(3):  # All at once, numpy would copy in loops of three bytes.
            target[..., channel] = rounded.reshape(-1, 3, band)[:width, channel].T
    return resized.reshape(-1, width, 3)[:height]


@lru_cache(8)
def _weights(length: int, start: float, stop: float, count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """For each block of outputs on one axis: its first input, and its (outputs, inputs) weights."""
    step = (stop - start) / count
    stretch = max(1.0, step)
    block = max(1, min(16, int(64 / stretch)))
    outputs = np.arange(-(-count // block) * block).clip(max=count - 1).reshape(-1, block, 1)
    centres = start + (outputs + 0.5) * step
    reach = min(length, math.ceil((block - 1) * step + 2 * LOBES * stretch) + 1)
    firsts = (centres[:, 0, 0] - LOBES * stretch + 0.5).astype(np.intp).clip(0, length - reach)
    distances = (firsts[:, None, None] + np.arange(reach) + 0.5 - centres) / stretch
    weights = np.sinc(distances) * np.sinc(distances / LOBES) * (np.abs(distances) < LOBES)
    return firsts, (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
