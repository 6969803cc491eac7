"""Choosing the few features that are kept of a nucleus's many tokens. Free of torch."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, eigh

from napari_pluto.arrays import Floats
from napari_pluto.models.cell_types.head import FEATURES
from napari_pluto.models.weights_file import Weights
from pluto_training.common.probe import Examples

_COMPONENTS = 64
"""Components kept for each group of tokens. More would fit only the training images better."""
_LARGEST_WEIGHT = 1000
_STEPS_A_DEVIATION = 20
"""So that a byte holds six standard deviations either way."""


@dataclass(frozen=True)
class Reduction:
    """The leading principal components of each group of standardised tokens."""

    mean: Floats
    axes: Floats
    """(groups, width, components)"""

    def __call__(self, tokens: Floats) -> Floats:
        groups = (tokens - self.mean).reshape(len(tokens), len(self.axes), -1).swapaxes(0, 1)
        return np.concatenate(groups @ self.axes, axis=1)


def fit_reduction(tokens: Floats, groups: int) -> Reduction:
    mean, variance = tokens.mean(axis=0), tokens.var(axis=0)
    deviation = np.sqrt(variance + 0.01 * variance.mean() + 1e-8)
    count = max(_COMPONENTS, -(-FEATURES // groups))
    axes = [
        np.linalg.eigh(group.T @ group)[1][:, -count:]
        for group in np.split((tokens - mean) / deviation, groups, axis=1)
    ]
    return Reduction(mean, np.array(axes) / deviation.reshape(groups, -1, 1))


def head_weights(reduction: Reduction, layer: Weights, examples: Examples) -> Weights:
    """A head whose first features are the answers of `layer`, which reads reduced tokens.

    The others are for teaching new types: they differ most between nuclei, and least between copies of one.
    """
    count, reduced = len(layer["bias"]), examples.features
    directions = np.concatenate([layer["weight"], _steadiest(examples)[: FEATURES - count]])
    values = reduced @ directions.T
    unscaled = directions @ block_diag(*reduction.axes).T
    # With fewer nuclei than features, some directions have no spread, and scaling those up would overflow float16.
    least_step = np.abs(unscaled).max(axis=1).clip(min=1e-6) / _LARGEST_WEIGHT
    mean, step = values.mean(axis=0), np.maximum(values.std(axis=0) / _STEPS_A_DEVIATION, least_step)
    project = (unscaled / step[:, None]).astype(np.float16)
    return {
        "project": project,
        "shift": (-(project.astype(np.float32) @ reduction.mean) - mean / step).astype(np.float32),
        "weight": (np.eye(count, FEATURES) * step).astype(np.float32),
        "bias": (layer["bias"] + mean[:count]).astype(np.float32),
    }


def _steadiest(examples: Examples) -> Floats:
    """The directions that vary most between nuclei and least between their copies, as rows."""
    originals = examples.features[~examples.is_copy]
    changes = examples.features[examples.is_copy]
    changes -= originals[examples.owners[examples.is_copy]]
    spread, noise = originals.T @ originals / len(originals), changes.T @ changes / max(1, 2 * len(changes))
    floor = (0.1 * np.trace(spread) / len(spread) + 1e-6) * np.eye(len(spread))
    return eigh(spread, noise + floor)[1].T[::-1].astype(np.float32)
