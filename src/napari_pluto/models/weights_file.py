"""Every head is one safetensors file: its weights, with its card and their checksum as metadata. Free of torch."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from napari_pluto.atomic import replacing
from napari_pluto.models.cards import CARD_KEY, Record, damaged_head

Weights = dict[str, NDArray[Any]]

_DIGEST_KEY = "napari_pluto.weights_sha256"


def write_weights(path: Path, weights: Weights, card: Record) -> None:
    weights = {name: np.asarray(array, order="C") for name, array in weights.items()}  # safetensors ignores strides.
    with replacing(path) as scratch:
        scratch.write_bytes(save(weights, metadata={CARD_KEY: card.model_dump_json(), _DIGEST_KEY: _digest(weights)}))


def read_weights(path: Path) -> Weights:
    try:
        weights = load_file(path)
        with safe_open(path, framework="numpy") as file:
            digest = file.metadata().get(_DIGEST_KEY)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise ValueError("some weights are not numbers")
        if digest not in (None, _digest(weights)):
            raise ValueError("its weights have changed since it was written")
    except (SafetensorError, ValueError, TypeError, AttributeError) as error:  # The last two: types that numpy lacks.
        raise damaged_head(path, error) from error
    return weights


def _digest(weights: Weights) -> str:
    return hashlib.sha256(b"".join(weights[name].astype(np.float32).tobytes() for name in sorted(weights))).hexdigest()
