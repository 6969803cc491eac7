"""A map head's weights: its network's, and the last layer that teaching may add. Free of torch."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from napari_pluto.models.cards import damaged_head, file_digest
from napari_pluto.models.maps.card import FEATURES, MapCard, read_map_card
from napari_pluto.models.weights_file import Weights, read_weights, write_weights

_TAUGHT = "taught."


@dataclass(frozen=True, eq=False)
class MapWeights:
    card: MapCard
    network: Weights
    taught: Weights
    """`weight` and `bias`, or nothing."""
    network_digest: str
    """The same for heads that can share stored tiles."""


def read_map_weights(path: Path) -> MapWeights:
    return _read(path, file_digest(path))


@lru_cache(4)
def _read(path: Path, _digest: str) -> MapWeights:
    card, network = read_map_card(path), read_weights(path)
    taught = {name.removeprefix(_TAUGHT): network.pop(name) for name in list(network) if name.startswith(_TAUGHT)}
    count, inputs = len(card.classes), 2 * FEATURES + len(card.taught_from) + 1
    shapes = {"weight": (count, inputs), "bias": (count,)} if card.taught_from else {}
    if {name: array.shape for name, array in taught.items()} != shapes:
        raise damaged_head(path, ValueError("its weights do not match its card"))
    digest = hashlib.sha256(f"{card.backbone.fingerprint}{card.network.model_dump_json()}".encode())
    for name in sorted(network):
        digest.update(network[name].tobytes())
    return MapWeights(card, network, taught, digest.hexdigest()[:12])


def write_map_weights(path: Path, card: MapCard, network: Weights, taught: Weights | None = None) -> None:
    write_weights(path, network | {_TAUGHT + name: array for name, array in (taught or {}).items()}, card)
