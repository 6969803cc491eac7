"""The shipped organ reader: a linear layer that tells a tile's organ from its embedding, whatever its laboratory.

It has a row for each data set that it learned from, so one organ may have several. Free of torch.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors import safe_open

from napari_pluto.arrays import Floats
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import CARD_KEY, SHIPPED_DIR, Card
from napari_pluto.models.weights_file import read_weights

ORGANS_FILE = SHIPPED_DIR / "references" / "organs.safetensors"
ANY_ORGAN = "any"
"""Fat, glass and lymphocytes, which look the same everywhere."""


class OrganCard(Card):
    """Its `classes` give the organ of each row."""

    kind: Literal["organs"] = "organs"
    backbone_identity: str


@dataclass(frozen=True, eq=False)
class OrganReader:
    organs: tuple[str, ...]
    weight: Floats
    """(rows, D)"""
    bias: Floats


def layer_name(settings: EmbeddingSettings) -> str:
    """Embeddings of one depth and pooling are alike enough, at any tile size, to share a layer."""
    return f"{settings.pooling} {settings.depth or 'last'}"


def organ_reader(settings: EmbeddingSettings, backbone_identity: str, path: Path = ORGANS_FILE) -> OrganReader | None:
    """The reader for such embeddings, if there is one."""
    weights, name = read_weights(path), layer_name(settings)
    with safe_open(path, framework="numpy") as file:
        card = OrganCard.model_validate_json(file.metadata()[CARD_KEY])
    if card.backbone_identity != backbone_identity or f"{name}.weight" not in weights:
        return None
    return OrganReader(card.classes, weights[f"{name}.weight"], weights[f"{name}.bias"])
