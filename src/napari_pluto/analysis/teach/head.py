"""Keeping what was taught as a tile head, among the user's own."""

from pathlib import Path

from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.analysis.teach.examples import TrainingExamples
from napari_pluto.analysis.teach.fit import TaughtClassifier
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import DataCredit
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, linear_probabilities, save_classifier
from napari_pluto.models.heads.known_tissue import fit_known_tissue
from napari_pluto.models.heads.organs import organ_reader
from napari_pluto.models.new_names import new_head_path
from napari_pluto.wording import valid_unicode


def save_taught_head(
    name: str,
    tissue: str,
    slide_path: Path,
    features: FeatureCache,
    examples: TrainingExamples,
    taught: TaughtClassifier,
) -> Path:
    """Save the weights that drew the map. The head knows all of this slide's embedded tissue."""
    assert taught.weights is not None
    slide = valid_unicode(slide_path.name)
    counts = {each.name: int(count) for each, count in zip(examples.classes, taught.marked, strict=True) if count}
    marked = ", ".join(f"{each} {count:,}" for each, count in counts.items())
    credit = DataCredit(
        name=slide,
        credit="the user",
        licence="unstated",
        images=taught.examples,
        labels=f"Tiles under the user's drawings: {marked}",
    )
    card = ClassifierCard(
        kind="tiles",
        description=f"Taught by example on {taught.examples:,} tiles of {slide}.",
        tissue=" ".join(tissue.split()) or f"tissue like that of {slide}",
        classes=tuple(counts),
        embedding=EmbeddingSettings(**features.embeddings.origin.settings),
        backbone_identity=features.embeddings.origin.backbone_identity,
        training_data=(credit,),
        limits="Taught on one slide, and not validated. Check its map on every other slide.",
    )
    classes = linear_probabilities(taught.weights, features.sample).argmax(axis=1)
    known = fit_known_tissue(features.sample, organ_reader(card.embedding, card.backbone_identity), classes)
    head = Classifier(card, taught.weights | known)
    save_classifier(path := new_head_path(name), head)
    return path
