"""Fitting a linear tile head: logistic regression in which every class weighs the same. Free of torch."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from napari_pluto.arrays import Floats, Labels
from napari_pluto.models.weights_file import Weights


def fit_linear(
    features: Floats,
    labels: Labels,
    n_classes: int,
    penalty: float = 0.03,
    steps: int = 100,
    start: Weights | None = None,
    importance: Floats | float = 1.0,
) -> Weights:
    """`weight` (C, D) and `bias` (C,), from (N, D) embeddings and (N,) class numbers, in at most `steps` of L-BFGS.

    The features are standardised for the fit, and that is folded into the result. `penalty` holds the weights near
    those of `start`, or near zero; the less firmly, the greater a feature's `importance`.
    """
    mean, variance = features.mean(axis=0, dtype=np.float32), features.var(axis=0, dtype=np.float32)
    # Among a few tiles, a feature may vary little by chance.
    deviation = np.sqrt(variance + 0.01 * variance.mean() + 1e-8) / importance
    standard = np.asarray((features - mean) / deviation, np.float32)
    counts = np.bincount(labels, minlength=n_classes)
    shares = 1 / (counts[labels] * np.count_nonzero(counts))
    truth = labels == np.arange(n_classes)[:, None]
    origin = np.zeros((n_classes, len(mean) + 1))
    if start is not None:
        origin = np.column_stack([start["weight"] * deviation, start["bias"] + start["weight"] @ mean]).astype(float)

    def loss(flat: Floats) -> tuple[float, Floats]:
        trial = flat.reshape(origin.shape)
        logs = log_softmax((standard @ trial[:, :-1].T.astype(np.float32)).T + trial[:, -1:], axis=0)
        errors, moved = (np.exp(logs) - truth) * shares, (trial - origin)[:, :-1]
        slope = np.column_stack([errors.astype(np.float32) @ standard + penalty * moved, errors.sum(axis=1)])
        return penalty / 2 * (moved**2).sum() - (logs * truth).sum(axis=0) @ shares, slope.ravel()

    options = {"maxiter": steps, "gtol": 1e-4, "ftol": 1e-7}
    best = minimize(loss, origin.ravel(), jac=True, method="L-BFGS-B", options=options).x.reshape(origin.shape)
    weight = best[:, :-1] / deviation
    return {"weight": weight.astype(np.float32), "bias": (best[:, -1] - weight @ mean).astype(np.float32)}


def damping_of(features: Floats, changes: Floats, steadiness: float) -> Floats:
    """(D, D), which damps the directions of `changes`: (M, D) differences of embeddings, such as restaining makes."""
    scale = 1 / np.sqrt(features.var(axis=0) + 1e-8)
    standard = changes * scale
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    return (scale[:, None] * axes / np.sqrt(1 + steadiness * variances.clip(min=0)) @ axes.T).astype(np.float32)


def fit_damped_linear(
    features: Floats,
    labels: Labels,
    n_classes: int,
    damping: Floats,
    penalty: float,
    steps: int,
    start: Weights | None = None,
) -> Weights:
    """As `fit_linear`, but the penalty is harder along the directions that `damping` shrinks."""
    damped = features @ damping
    if start is not None:
        start = start | {"weight": np.linalg.solve(damping, start["weight"].T).T}
    fitted = fit_linear(damped, labels, n_classes, penalty, steps, start, importance=damped.std(axis=0) + 1e-8)
    return fitted | {"weight": fitted["weight"] @ damping.T}
