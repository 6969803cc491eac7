"""Classifying a slide: embedding it unless that is stored, then applying a head."""

import os
import warnings

from napari_pluto.inference.classify_embedded import Classification, apply_head, load_usable_head
from napari_pluto.inference.cohort import OnProgress
from napari_pluto.inference.embed import Region, embed
from napari_pluto.inference.embed_plan import doubts
from napari_pluto.models.cards import find_head
from napari_pluto.models.classifier import Classifier
from napari_pluto.results.embeddings import Embeddings
from napari_pluto.slide.slide import Slide

__all__ = ["Classification", "apply_and_warn", "apply_head", "classify", "load_usable_head"]


def classify(
    slide: Slide | str | os.PathLike[str],
    head: str | os.PathLike[str],
    *,
    region: Region = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    tissue_only: bool = True,
    on_progress: OnProgress = lambda done, total: None,
) -> Classification:
    """Apply a head that is given by name or by file, embedding the slide unless that is stored.

    The other arguments are those of `embed`. The result's warnings are also raised as Python's.
    """
    classifier = load_usable_head(find_head(os.fspath(head)))
    settings = classifier.card.embedding
    found = embed(
        slide, settings, region=region, out=out, device=device, tissue_only=tissue_only, on_progress=on_progress
    )
    return apply_and_warn(found, classifier, on_progress)


def apply_and_warn(embeddings: Embeddings, head: Classifier, on_progress: OnProgress) -> Classification:
    """For embeddings from `embed`, which has raised its own warnings."""
    result = apply_head(embeddings, head, on_progress)
    for text in result.warnings:
        if text not in doubts(embeddings.origin, len(embeddings) > 0):
            warnings.warn(text, stacklevel=3)
    return result
