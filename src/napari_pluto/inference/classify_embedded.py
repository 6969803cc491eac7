"""Scoring embeddings with a tile head or a MIL head. The viewer imports this, since nothing here leads to torch."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Floats
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.geometry import SAME_SCALE
from napari_pluto.inference.cohort import OnProgress
from napari_pluto.inference.embed_plan import doubts
from napari_pluto.inference.embed_stored import identity_of
from napari_pluto.models.additive_mil import predict_bag
from napari_pluto.models.classifier import Classifier, ClassifierCard, load_classifier, tile_probabilities
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.models.novelty import unfamiliar
from napari_pluto.results.embeddings import UNNAMED, Embeddings, Features
from napari_pluto.results.tiles import TileScores

UNFAMILIAR_SHARE = 0.3
"""From this share of unfamiliar tiles, a slide is warned of. Of tiles like the training data, 5% are unfamiliar."""


@dataclass(frozen=True, eq=False)
class Classification:
    scores: TileScores
    """Probabilities from a tile head. From a MIL head, contributions that add up to the slide's centred logits."""
    probabilities: Floats | None
    """(C,), the slide's. None from a tile head, or where there is no tissue."""
    warnings: tuple[str, ...]
    """Reasons to doubt the result, to be shown wherever it is."""

    @property
    def prediction(self) -> str | None:
        """The slide's likeliest class."""
        return None if self.probabilities is None else self.scores.classes[int(self.probabilities.argmax())]

    def export(self, path: str | os.PathLike[str]) -> None:
        """The tiles' scores, as CSV."""
        self.scores.export(path)


def load_usable_head(path: Path) -> Classifier:
    """Refused before any slide is embedded, if its backbone's weights have changed."""
    classifier = load_classifier(path)
    _require_weights(classifier.card, identity_of(classifier.card.embedding.backbone))
    return classifier


def apply_head(
    embeddings: Embeddings, head: Classifier, on_progress: OnProgress = lambda done, total: None
) -> Classification:
    """In flat memory. `on_progress` is told how many tiles are done and of how many, and may raise to stop."""
    card, count = head.card, len(embeddings)
    _require_fit(embeddings, head)
    strange: list[int] = []

    def batches() -> Iterator[Features]:
        done = 0
        for batch in embeddings.batches():
            strange.append(int(np.count_nonzero(unfamiliar(head.weights, batch))))
            yield batch
            done += len(batch)
            on_progress(done, count)

    values: Floats = np.empty((0, len(card.classes)), np.float32)
    probabilities = None
    if card.kind == "tiles":
        values = np.concatenate([values, *(tile_probabilities(head, batch) for batch in batches())])
    elif count:
        bag = predict_bag(head, batches())
        values, probabilities = bag.contributions, bag.probabilities
    cautions = [*doubts(embeddings.origin, count > 0), *_scale_doubts(embeddings, card)]
    if count and (share := sum(strange) / count) >= UNFAMILIAR_SHARE:
        purpose = f"It is for {card.tissue.rstrip('.')}, and its" if card.tissue else "Its"
        cautions.append(
            f"{share:.0%} of this slide's tiles are unlike those that the head was trained on. "
            f"{purpose} answer here may mean nothing."
        )
    return Classification(TileScores(embeddings.tiles, card.classes, values), probabilities, tuple(cautions))


def _require_weights(card: ClassifierCard, identity: str) -> None:
    if identity != card.backbone_identity:
        raise ModelError(
            f"The head was trained on other weights than {card.embedding.backbone} has now. "
            "Put those weights back, or train the head again."
        )


def _require_fit(embeddings: Embeddings, head: Classifier) -> None:
    card, origin = head.card, embeddings.origin
    made_on, own = origin.settings.get("backbone"), card.embedding.backbone
    if origin.backbone_identity != card.backbone_identity and made_on not in (None, own):
        raise ModelError(
            f"The head was trained on {own}, but these embeddings are of other weights, {made_on}. "
            "Embed with the head's own settings, which are its card.embedding."
        )
    _require_weights(card, origin.backbone_identity)
    if not origin.is_imported and EmbeddingSettings(**origin.settings | {"backbone": own}) != card.embedding:
        raise PlutoError("These embeddings were made with other settings than the head's. Embed with its own.")
    width = head.weights["weight" if card.kind == "tiles" else "mean"].shape[-1]
    if len(embeddings) and embeddings.width != width:
        raise PlutoError(
            f"The head reads {width:,} numbers a tile, but this slide's features have {embeddings.width:,}. "
            "Give it features of the backbone that it was trained on."
        )


def _scale_doubts(embeddings: Embeddings, card: ClassifierCard) -> list[str]:
    """Imported features are known by name alone, and the same backbone may have been run at another magnification."""
    origin = embeddings.origin
    if not origin.is_imported or origin.mpp is None or origin.backbone_identity == UNNAMED:
        return []
    found, trained = embeddings.tiles.side * origin.mpp, card.embedding.tile_size * card.embedding.tile_mpp
    if 1 / SAME_SCALE < found / trained < SAME_SCALE:
        return []
    return [f"These tiles are {found:.0f} µm wide, but the head's were {trained:.0f} µm, so results may be wrong."]
