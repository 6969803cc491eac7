"""Telling tiles that are unlike a head's training data, whose probabilities then mean little.

The training embeddings are summed up as a Gaussian: their main axes, and one variance for all other directions. A tile
is unfamiliar if its Mahalanobis distance is more than nearly all training tiles have when they are held out.
"""

import numpy as np

from napari_pluto.arrays import Floats, Mask
from napari_pluto.models.weights_file import Weights

_AXES = 64
_MAX_TILES = 6000
_FAMILIAR_SHARE = 0.95
_BATCH = 4096


def fit_novelty(features: Floats) -> Weights:
    """Arrays to keep among a head's weights, from its (N, D) training embeddings. None from under four tiles."""
    if len(features) < 4:
        return {}
    sample = np.random.default_rng(0).permutation(len(features))[:_MAX_TILES]
    features = np.asarray(features[sample], np.float32)
    held_out = len(features) // 4
    gaussian = _fit_gaussian(features[held_out:])
    limit = np.quantile(_distances(gaussian, features[:held_out]), _FAMILIAR_SHARE)
    return gaussian | {"novelty.limit": np.array([limit], np.float32)}


def unfamiliar(weights: Weights, features: Floats) -> Mask:
    """(N,), true for tiles unlike the training data. A head that kept no record of those finds none."""
    found = np.zeros(len(features), bool)
    if "novelty.limit" in weights:
        for start in range(0, len(features), _BATCH):
            rows = slice(start, start + _BATCH)
            found[rows] = _distances(weights, features[rows]) > weights["novelty.limit"]
    return found


def relative_distances(weights: Weights, features: Floats) -> Floats:
    """(N,), as multiples of the distance from which a tile is unfamiliar."""
    return _distances(weights, features) / weights["novelty.limit"].clip(min=1e-6)


def novelty_shapes(weights: Weights, width: int) -> dict[str, tuple[int, ...]]:
    """What the shapes should be, if these weights have any of ours."""
    if not any(name.startswith("novelty.") for name in weights):
        return {}
    count = weights["novelty.axes"].shape[0]
    shapes = {"mean": (width,), "scale": (width,), "axes": (count, width), "limit": (1,)}
    return {f"novelty.{name}": shape for name, shape in shapes.items()}


def _fit_gaussian(features: Floats) -> Weights:
    mean, variance = features.mean(axis=0), features.var(axis=0)
    scale = 1 / np.sqrt(variance + 0.01 * variance.mean() + 1e-12)
    standard = (features - mean) * scale
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    count = min(_AXES, len(features) // 4, len(mean) // 2)
    rest = len(mean) - count
    floor = max(float(variances[:rest].mean()), 1e-6)
    # So scaled, an axis takes from the squared length just what its own variance excuses.
    axes = axes[:, rest:] * np.sqrt(1 - floor / variances[rest:].clip(min=floor))
    return {"novelty.mean": mean, "novelty.scale": scale, "novelty.axes": axes.T}


def _distances(gaussian: Weights, features: Floats) -> Floats:
    standard = (features - gaussian["novelty.mean"]) * gaussian["novelty.scale"]
    along = standard @ gaussian["novelty.axes"].T
    return np.einsum("ij,ij->i", standard, standard) - np.einsum("ij,ij->i", along, along)
