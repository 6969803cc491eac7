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


def lead_of_former_default(slide: Slide, settings: EmbeddingSettings, root: Path) -> int:
    """1 if the slide is embedded on the starting weights and not on the settings' backbone, -1 if the reverse."""
    former = settings.model_copy(update={"backbone": REPOSITORY})
    return native_store(slide, former, root).exists - native_store(slide, settings, root).exists


def identity_of(backbone: str) -> str:
    """As `backbone_identity`, for imported features too."""
    return backbone if backbone.startswith(IMPORTED) else backbone_identity(backbone)
