"""Finding embeddings that are stored. The viewer imports this, since nothing here leads to torch."""

from pathlib import Path

import shapely

from napari_pluto.inference.embed_import import imported_embeddings
from napari_pluto.inference.embed_plan import native_store, plan_embedding
from napari_pluto.models.backbone_file import REPOSITORY
from napari_pluto.models.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.results.embeddings import IMPORTED, Embeddings
from napari_pluto.slide.slide import Slide


def stored_embeddings(
    slide: Slide,
    settings: EmbeddingSettings,
    root: Path,
    region: shapely.Geometry | None = None,
    tissue_only: bool = True,
) -> Embeddings | None:
    """What `embed` would give, if that has nothing left to do. Free of torch."""
    if settings.backbone.startswith(IMPORTED):
        return imported_embeddings(slide, settings.backbone, root, region)
    # Asked first, since finding the tissue is quick only where an earlier run did so.
    if not native_store(slide, settings, root).exists:
        return None
    return plan_embedding(slide, settings, root, region, tissue_only).result()


def is_only_on_former_default(slide: Slide, settings: EmbeddingSettings, root: Path) -> bool:
    """Whether a run that names no backbone would embed again what is stored on the starting weights."""
    if settings.names_backbone or native_store(slide, settings, root).exists:
        return False
    return native_store(slide, settings.model_copy(update={"backbone": REPOSITORY}), root).exists


def identity_of(backbone: str) -> str:
    """As `backbone_identity`, for imported features too."""
    return backbone if backbone.startswith(IMPORTED) else backbone_identity(backbone)
