"""What a head makes of a slide, worked out off the interface thread."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Floats, Labels
from napari_pluto.inference.classify_embedded import Classification, apply_head
from napari_pluto.inference.embed_plan import cell_grid_for, doubts, native_store, on_slide, plan_embedding
from napari_pluto.inference.embed_stored import stored_embeddings
from napari_pluto.models.classifier import Classifier, ClassifierCard, load_classifier
from napari_pluto.plugin.background import OnProgress
from napari_pluto.plugin.classify_heads import Head
from napari_pluto.results.embeddings import IMPORTED, Embeddings, Origin
from napari_pluto.results.tiles import Raster
from napari_pluto.slide.slide import Slide

_SCALE_QUANTILE = 0.99
_FAINTEST_SCALE = 0.01
"""As a share of the strongest tile. Where a few tiles decide, the rest must not look as if they did."""


@dataclass(frozen=True, eq=False)
class Outcome:
    slide: Slide
    head: Head
    classification: Classification
    raster: Raster
    tissue_share: float
    """How much of the slide's tissue was read."""
    areas_mm2: Floats
    """(N,), of each cell, without what lies past the slide's edge."""
    winners: Labels
    """(N,), each tile's highest class."""
    highest: Floats
    """(N,), its score for that class."""
    limit: float
    """Where a scale of contributions ends, on either side of zero."""

    @property
    def is_mil(self) -> bool:
        return self.head.card.kind == "mil"


def forewarnings(slide: Slide, card: ClassifierCard) -> list[str]:
    """What can be told before any work. Raises a `PlutoError` if the head cannot be used on the slide at all."""
    if card.embedding.backbone.startswith(IMPORTED):
        return []
    cell_grid_for(slide, card.embedding)
    origin = Origin(settings=card.embedding.model_dump(), backbone_identity=card.backbone_identity)
    return doubts(on_slide(origin, slide), has_tiles=True)


def assess(
    slide: Slide, root: Path, head: Head, classifier: Classifier, embeddings: Embeddings, on_progress: OnProgress
) -> Outcome:
    result, settings = apply_head(embeddings, classifier, on_progress), classifier.card.embedding
    if settings.backbone.startswith(IMPORTED):
        tissue_tiles = len(stored_embeddings(slide, settings, root) or embeddings)
    else:
        tissue_tiles = int(np.count_nonzero(plan_embedding(slide, settings, root).wanted))
    values, share = result.scores.values, len(embeddings) / max(len(embeddings), tissue_tiles)
    areas = embeddings.tiles.areas_mm2(slide.width, slide.height, slide.require_mpp())
    raster, winners, highest = result.scores.tiles.raster(), values.argmax(axis=1), values.max(axis=1)
    return Outcome(slide, head, result, raster, share, areas, winners, highest, robust_limit(values))


def recall(slide: Slide, root: Path, head: Head, on_progress: OnProgress) -> Outcome | None:
    """From as much of the tissue as is embedded already."""
    settings = head.card.embedding
    if settings.backbone.startswith(IMPORTED):
        found = stored_embeddings(slide, settings, root)
    elif native_store(slide, settings, root).exists:
        job = plan_embedding(slide, settings, root, on_tissue_progress=on_progress)
        found = replace(job, wanted=job.wanted & ~job.missing(job.store.embeddings())).result()
    else:
        found = None
    return assess(slide, root, head, load_classifier(head.path), found, on_progress) if found else None


def robust_limit(contributions: Floats) -> float:
    sizes = np.abs(contributions).max(axis=1)
    return float(max(np.quantile(sizes, _SCALE_QUANTILE, method="lower"), _FAINTEST_SCALE * sizes.max())) or 1.0
