"""Looking at a slide's embeddings with no labels: colours, clusters and similarity. All of it is seeded."""

import numpy as np
from scipy.cluster.vq import kmeans

from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.progress import SILENT, Progress

_CLUSTER_AXES = 32
_POWER_STEPS = 4
_PERCENTILES = (2, 98)
"""Colours are scaled between these, so that a few odd tiles, such as ink, do not wash out the rest."""
_RESTARTS = 10


def colour_map(features: FeatureCache, progress: Progress = SILENT) -> Pixels:
    """(N, 3). The first three principal components are red, green and blue."""
    sample = features.sample
    axes = principal_axes(sample, 3)
    low, high = np.percentile(sample @ axes, _PERCENTILES, axis=0)
    # Tiles that differ by rounding alone get one colour.
    span = np.maximum(high - low, 1e-4 * np.abs(sample).max() + 1e-12)
    shares = features.map(lambda batch: (batch @ axes - (low + high) / 2) / span + 0.5, progress)
    return np.rint(255 * shares.clip(0, 1)).astype(np.uint8)


def clusters(features: FeatureCache, count: int, progress: Progress = SILENT) -> Labels:
    """(N,) k-means clusters of the main principal components, largest first. There may be fewer than `count`."""
    sample = features.sample
    axes = principal_axes(sample, _CLUSTER_AXES)
    count = min(count, len(np.unique(sample @ axes[:, 0])))
    centres = kmeans(sample @ axes, count, _RESTARTS, seed=0)[0]
    directions, offsets = axes @ centres.T, (centres**2).sum(axis=1) / 2
    nearest = features.map(lambda batch: (batch @ directions - offsets).argmax(axis=1), progress)
    return np.argsort(np.argsort(-np.bincount(nearest), kind="stable"))[nearest]


def similarity(features: FeatureCache, tile: int, progress: Progress = SILENT) -> Floats:
    """(N,) cosines with one tile, from -1 to 1, after taking away the slide's mean, which all its tiles share."""
    mean = features.sample.mean(axis=0)
    wanted = features.take(np.array([tile]))[0] - mean
    wanted /= max(float(np.linalg.norm(wanted)), 1e-12)

    def cosines(batch: Floats) -> Floats:
        centred = batch - mean
        return centred @ wanted / np.sqrt(np.einsum("ij,ij->i", centred, centred)).clip(min=1e-12)

    return features.map(cosines, progress).clip(-1, 1)


def principal_axes(sample: Floats, count: int) -> Floats:
    """(D, count), by randomised subspace iteration. Axes that a tiny sample lacks are zero."""
    centred = sample - sample.mean(axis=0)
    basis = np.random.default_rng(0).standard_normal((sample.shape[1], count + 10), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    axes = (basis @ np.linalg.svd(centred @ basis, full_matrices=False)[2].T)[:, :count]
    # An axis has no sign of its own, and colours should not depend on the linear algebra library.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return np.pad(axes, ((0, 0), (0, count - axes.shape[1])))
