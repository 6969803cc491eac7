"""AdditiveMIL (Javed et al., 2022) in numpy: a slide's logits are the sum of what each of its tiles contributes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from napari_pluto.arrays import Floats, Mask
from napari_pluto.errors import PlutoError

if TYPE_CHECKING:
    from napari_pluto.models.heads.classifier import Classifier


@dataclass(frozen=True)
class BagPrediction:
    logits: Floats
    """(C,), centred across classes."""
    probabilities: Floats
    """(C,)"""
    contributions: Floats
    """(N, C), centred across classes, so that a positive one speaks for its class. They add up to the logits."""
    attention: Floats
    """(N,), adding up to 1."""


def weight_shapes(width: int, hidden: int, classes: int) -> dict[str, tuple[int, ...]]:
    """The arrays of a head for embeddings of this width."""
    return {
        "mean": (width,),
        "scale": (width,),
        "project.weight": (hidden, width),
        "project.bias": (hidden,),
        "attend_hidden.weight": (hidden, hidden),
        "attend_hidden.bias": (hidden,),
        "attend.weight": (1, hidden),
        "score_hidden.weight": (hidden, hidden),
        "score.weight": (classes, hidden),
    }


def predict_bag(classifier: "Classifier", batches: Iterable[Floats]) -> BagPrediction:
    """`batches` are the (n, D) embeddings of all a slide's tiles. Only a few numbers a tile are kept."""
    return pool_bag(classifier.weights, batches)


def pool_bag(weights: Mapping[str, Floats], batches: Iterable[Floats]) -> BagPrediction:
    return pool_tiles([read_tiles(weights, batch) for batch in batches if len(batch)])


def pool_tiles(parts: Sequence[tuple[Floats, Floats]], left_out: Mask | None = None) -> BagPrediction:
    """`parts` are from `read_tiles`. Tiles that are `left_out`, which may not be all, contribute nothing."""
    if not parts:
        raise PlutoError("The slide has no tissue to classify. Correct its tissue mask, or choose another slide.")
    # Summing a million small terms needs double precision.
    salience, evidence = (np.concatenate(column, dtype=np.float64) for column in zip(*parts, strict=True))
    attention = _softmax(salience if left_out is None else np.where(left_out, -np.inf, salience))
    # g is a ReLU network with no biases, so g(a h) = a g(h): tiles can be scored before the bag's softmax is known.
    contributions = attention[:, None] * (evidence - evidence.mean(axis=1, keepdims=True))
    logits = contributions.sum(axis=0)
    return BagPrediction(logits, _softmax(logits), contributions.astype(np.float32), attention.astype(np.float32))


def read_tiles(weights: Mapping[str, Floats], features: Floats) -> tuple[Floats, Floats]:
    """f(h), which is (n,), and g(h), which is (n, C)."""
    standard = (features.astype(np.float32, copy=False) - weights["mean"]) / weights["scale"]
    hidden = np.maximum(standard @ weights["project.weight"].T + weights["project.bias"], 0)
    gate = np.tanh(hidden @ weights["attend_hidden.weight"].T + weights["attend_hidden.bias"])
    evidence = np.maximum(hidden @ weights["score_hidden.weight"].T, 0) @ weights["score.weight"].T
    return gate @ weights["attend.weight"][0], evidence


def _softmax(values: Floats) -> Floats:
    raised = np.exp(values - values.max())
    return raised / raised.sum()
