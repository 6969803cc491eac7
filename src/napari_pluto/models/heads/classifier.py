"""Heads that read tile embeddings: their card, their file, and the linear one's answer. Free of torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, field_validator

from napari_pluto.arrays import Floats
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.cards import MAX_CLASSES, Card, damaged_head, parse_card
from napari_pluto.models.heads.additive_mil import weight_shapes
from napari_pluto.models.heads.known_tissue import known_tissue_shapes
from napari_pluto.models.heads.novelty import novelty_shapes
from napari_pluto.models.weights_file import Weights, read_weights, write_weights


class ClassifierCard(Card):
    kind: Literal["tiles", "mil"]
    tissue: str = ""
    """What it is for, in plain words, such as "H&E lymph-node sections"."""
    classes: tuple[Annotated[str, Field(min_length=1)], ...] = Field(min_length=2, max_length=MAX_CLASSES)
    aliases: dict[str, str] = Field(default_factory=dict)
    """The classes of folders that data sets name otherwise."""
    embedding: EmbeddingSettings
    backbone_identity: str

    def details(self) -> dict[str, str]:
        tiles = self.embedding
        patch = f"patch {tiles.patch_size}" if tiles.patch_size else "its own patch"
        stride = "" if tiles.stride == tiles.tile_size else f" every {tiles.stride} px"
        return {
            "for": self.tissue,
            "classes": ", ".join(self.classes),
            "works at": f"{tiles.tile_mpp:g} mpp, tiles of {tiles.tile_size} px{stride}, {patch}, on {tiles.backbone}",
        }

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(classes)) < len(classes):
            raise ValueError("two classes have one name")
        return classes


@dataclass(frozen=True)
class Classifier:
    card: ClassifierCard
    weights: Weights
    """`weight` (C, D) and `bias` (C,), or those of `additive_mil`. Either may also have those of `known_tissue`."""


def save_classifier(path: Path, classifier: Classifier) -> None:
    write_weights(path, classifier.weights, classifier.card)


def read_classifier_card(path: Path) -> ClassifierCard:
    return parse_card(path, ClassifierCard, ("tiles", "mil"))


def load_classifier(path: Path) -> Classifier:
    card, weights = read_classifier_card(path), read_weights(path)
    try:
        fits = all(weights[name].shape == shape for name, shape in _shapes(card, weights).items())
    except (KeyError, IndexError, TypeError, ValueError):
        fits = False
    if not fits:
        raise damaged_head(path, ValueError("its weights do not match its card"))
    return Classifier(card, weights)


def _shapes(card: ClassifierCard, weights: Weights) -> dict[str, tuple[int, ...]]:
    count = len(card.classes)
    if card.kind == "tiles":
        width = weights["weight"].shape[1]
        own: dict[str, tuple[int, ...]] = {"weight": (count, width), "bias": (count,)}
    else:
        hidden, width = weights["project.weight"].shape
        own = weight_shapes(width, hidden, count)
    return own | novelty_shapes(weights, width) | known_tissue_shapes(weights, width)


def require_same_backbone(card: ClassifierCard) -> None:
    if backbone_identity(card.embedding.backbone) != card.backbone_identity:
        raise ModelError(
            f"The weights of {card.embedding.backbone} are not those that the head was trained on. "
            "Put those back, or train the head again."
        )


def tile_probabilities(classifier: Classifier, features: Floats) -> Floats:
    """(N, D) embeddings to (N, C) probabilities, in the order of the card's classes."""
    return linear_probabilities(classifier.weights, features)


def linear_probabilities(weights: Weights, features: Floats) -> Floats:
    if features.shape[1] != weights["weight"].shape[1]:
        raise ModelError(
            f"The head reads {weights['weight'].shape[1]} numbers a tile, but these embeddings have "
            f"{features.shape[1]}. Embed with the head's own settings."
        )
    logits = features @ weights["weight"].T + weights["bias"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
