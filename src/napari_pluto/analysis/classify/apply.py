"""Scoring embeddings with a tile head or a MIL head. The viewer imports this, since nothing here leads to torch."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from napari_pluto.analysis.embed.plan import embedding_warnings, has_settings, identity_of
from napari_pluto.arrays import Floats
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.geometry import SAME_SCALE
from napari_pluto.models.heads.additive_mil import predict_bag
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, load_classifier, tile_probabilities
from napari_pluto.models.heads.novelty import unfamiliar
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.embeddings.classifications import Classification
from napari_pluto.storage.embeddings.embeddings import UNNAMED, Embeddings, Features
from napari_pluto.storage.embeddings.tiles import TileScores

UNFAMILIAR_SHARE = 0.3
"""From this share of unfamiliar tiles, a slide is warned of. Of tiles like the training data, 5% are unfamiliar."""
ONLY_A_REGION = "Only a region was classified, so the prediction is not the whole slide's."


def load_usable_head(path: Path) -> Classifier:
    """Load a head, and refuse it if its backbone's weights have changed since it was trained."""
    classifier = load_classifier(path)
    _require_weights(classifier.card, identity_of(classifier.card.embedding.backbone))
    return classifier


def apply_head(embeddings: Embeddings, head: Classifier, progress: Progress = SILENT) -> Classification:
    """Score the tiles a batch at a time, so that their features are never all in memory."""
    card, count = head.card, len(embeddings)
    _require_fit(embeddings, head)
    unfamiliar_counts: list[int] = []

    def batches() -> Iterator[Features]:
        done = 0
        for batch in embeddings.batches():
            unfamiliar_counts.append(int(np.count_nonzero(unfamiliar(head.weights, batch))))
            yield batch
            done += len(batch)
            progress.stage("Classifying", done, count)

    values: Floats = np.empty((0, len(card.classes)), np.float32)
    probabilities = None
    if card.kind == "tiles":
        values = np.concatenate([values, *(tile_probabilities(head, batch) for batch in batches())])
    elif count:
        bag = predict_bag(head, batches())
        values, probabilities = bag.contributions, bag.probabilities
    warnings = [*embedding_warnings(embeddings.origin, count > 0), *_scale_warnings(embeddings, card)]
    if count and (share := sum(unfamiliar_counts) / count) >= UNFAMILIAR_SHARE:
        purpose = f"It is for {card.tissue.rstrip('.')}, and its" if card.tissue else "Its"
        warnings.append(
            f"{share:.0%} of this slide's tiles are unlike those that the head was trained on. "
            f"{purpose} answer here may mean nothing."
        )
    scores, origin = TileScores(embeddings.tiles, card.classes, values), embeddings.origin
    areas = class_areas_mm2(scores, origin.slide_size, origin.mpp) if card.kind == "tiles" else None
    return Classification(scores, probabilities, tuple(warnings), card.kind, areas)


def class_areas_mm2(scores: TileScores, slide_size: tuple[int, int] | None, mpp: float | None) -> Floats | None:
    """(C,), the area in which each class is the likeliest, if the slide's size and resolution are known."""
    if slide_size is None or mpp is None:
        return None
    areas = scores.tiles.areas_mm2(*slide_size, mpp)
    return np.bincount(scores.values.argmax(axis=1), areas, len(scores.classes)).astype(float)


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
    if not origin.is_imported and not has_settings(origin, card.embedding):
        raise PlutoError("These embeddings were made with other settings than the head's. Embed with its own.")
    width = head.weights["weight" if card.kind == "tiles" else "mean"].shape[-1]
    if len(embeddings) and embeddings.width != width:
        raise PlutoError(
            f"The head reads {width:,} numbers a tile, but this slide's features have {embeddings.width:,}. "
            "Give it features of the backbone that it was trained on."
        )


def _scale_warnings(embeddings: Embeddings, card: ClassifierCard) -> list[str]:
    """Imported features are known by name alone, and the same backbone may have been run at another magnification."""
    origin = embeddings.origin
    if not origin.is_imported or origin.mpp is None or origin.backbone_identity == UNNAMED:
        return []
    found, trained = embeddings.tiles.side * origin.mpp, card.embedding.tile_size * card.embedding.tile_mpp
    if 1 / SAME_SCALE < found / trained < SAME_SCALE:
        return []
    return [f"These tiles are {found:.0f} µm wide, but the head's were {trained:.0f} µm, so results may be wrong."]
