"""A backbone as its difference from the one that it started from, in a byte a weight. Free of torch."""

import numpy as np

from napari_pluto.models.weights_file import Weights

_SCALE = ".scale"
_LEVELS = 15
"""Quantisation levels on each side of 0. They suffice for a small difference, and the bytes compress to half."""


def difference(weights: Weights, start: Weights) -> Weights:
    """`weights` minus `start`. Matrices are quantised, with a scale for each row. Vectors stay exact."""
    packed = {}
    for name, array in weights.items():
        change = array - start[name]
        if change.ndim == 1:
            packed[name] = change
            continue
        rows = change.reshape(-1, change.shape[-1]) if len(change) == 1 else change.reshape(len(change), -1)
        scale = np.abs(rows).max(axis=1, keepdims=True).clip(min=1e-12) / _LEVELS
        packed[name], packed[name + _SCALE] = np.round(rows / scale).astype(np.int8), scale.astype(np.float32)
    return packed


def restored(packed: Weights, start: Weights) -> Weights:
    return {
        name: array + (packed[name] * packed.get(name + _SCALE, np.float32(1))).reshape(array.shape)
        for name, array in start.items()
    }
