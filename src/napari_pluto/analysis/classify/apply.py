"""Scoring embeddings with a tile head or a MIL head. The viewer imports this, since nothing here leads to torch."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from napari_pluto.analysis.classify.unknown import unknown_tiles
from napari_pluto.analysis.embed.plan import embedding_warnings, has_settings, identity_of
from napari_pluto.arrays import Floats
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.geometry import SAME_SCALE
from napari_pluto.models.heads.additive_mil import pool_tiles, read_tiles
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, load_classifier, tile_probabilities
from napari_pluto.models.heads.known_tissue import can_refuse, knows_its_organ, strangeness
from napari_pluto.models.heads.novelty import unfamiliar
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.embeddings.classifications import Classification
from napari_pluto.storage.embeddings.embeddings import UNNAMED, Embeddings, Features
from napari_pluto.storage.embeddings.tiles import TileScores

WARNED_SHARE = 0.3
"""From this share of unknown or unfamiliar tiles, a slide is warned of."""
MOST_UNKNOWN = 0.5
"""Past this share of unknown tiles, a slide gets no prediction and no areas."""
ONLY_A_REGION = "Only a region was classified, so the prediction is not the whole slide's."


def load_usable_head(path: Path) -> Classifier:
    """Load a head, and refuse it if its backbone's weights have changed since it was trained."""
    classifier = load_classifier(path)
    _require_weights(classifier.card, identity_of(classifier.card.embedding.backbone))
    return classifier


def apply_head(embeddings: Embeddings, head: Classifier, progress: Progress = SILENT) -> Classification:
    """Score the tiles a batch at a time, so that their features are never all in memory."""
    card, weights, origin, count = head.card, head.weights, embeddings.origin, len(embeddings)
    _require_fit(embeddings, head)
    strange, unfamiliar_count = [np.empty(0, np.float32)], 0

    def batches() -> Iterator[Features]:
        nonlocal unfamiliar_count
        done = 0
        for batch in embeddings.batches():
            if can_refuse(weights):
                strange.append(strangeness(weights, batch))
            if not knows_its_organ(weights):
                unfamiliar_count += int(np.count_nonzero(unfamiliar(weights, batch)))
            yield batch
            done += len(batch)
            progress.stage("Classifying", done, count)

    values: Floats = np.empty((0, len(card.classes)), np.float32)
    if card.kind == "tiles":
        values, parts = np.concatenate([values, *(tile_probabilities(head, batch) for batch in batches())]), []
    else:
        parts = [read_tiles(weights, batch) for batch in batches()]
    unknown = unknown_tiles(embeddings.tiles, np.concatenate(strange)) if can_refuse(weights) else None
    unknown_share = float(unknown.mean()) if unknown is not None and count else 0.0
    has_answer, probabilities = unknown_share <= MOST_UNKNOWN, None
    if card.kind == "tiles":
        if unknown is not None:
            values[unknown] = np.nan
    elif not has_answer:  # The other tiles' contributions would add up to a prediction.
        values, unknown = np.zeros((count, len(card.classes)), np.float32), np.ones(count, bool)
    elif count:
        bag = pool_tiles(parts, unknown)
        values, probabilities = bag.contributions, bag.probabilities
    warnings = (
        *embedding_warnings(origin, count > 0),
        *_scale_warnings(embeddings, card),
        *_tissue_warnings(card, unknown_share, unfamiliar_count / max(count, 1)),
    )
    scores = TileScores(embeddings.tiles, card.classes, values, unknown)
    areas = class_areas_mm2(scores, origin.slide_size, origin.mpp) if card.kind == "tiles" and has_answer else None
    return Classification(scores, probabilities, warnings, card.kind, areas)


def _tissue_warnings(card: ClassifierCard, unknown_share: float, unfamiliar_share: float) -> list[str]:
    if unknown_share > MOST_UNKNOWN:
        share, result = unknown_share, f"It gives no {'areas' if card.kind == 'tiles' else 'prediction'} here."
    elif unknown_share >= WARNED_SHARE:
        share, result = unknown_share, "Those tiles are marked unknown, and left out of its answer."
    elif unfamiliar_share >= WARNED_SHARE:
        share, result = unfamiliar_share, "Its answer here may mean nothing."
    else:
        return []
    purpose = f"It is for {card.tissue.rstrip('.')}. " if card.tissue else ""
    return [f"{share:.0%} of this slide's tiles are unlike those that the head was trained on. {purpose}{result}"]


def class_areas_mm2(scores: TileScores, slide_size: tuple[int, int] | None, mpp: float | None) -> Floats | None:
    """(C,), the area in which each class is the likeliest, if the slide's size and resolution are known."""
    if slide_size is None or mpp is None:
        return None
    areas = scores.tiles.areas_mm2(*slide_size, mpp) * scores.is_known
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
