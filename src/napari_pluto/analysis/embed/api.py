"""The public function `embed`."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import shapely

from napari_pluto.analysis.contract import run_analysis
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import OnProgress, progress_for
from napari_pluto.project.project import store_for
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.embeddings import Embeddings

Region: TypeAlias = shapely.Geometry | str | os.PathLike[str] | None
_DEFAULT = EmbeddingSettings()


def embed(
    slide: Slide | str | os.PathLike[str],
    settings: EmbeddingSettings = _DEFAULT,
    *,
    region: Region = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    tissue_only: bool = True,
    on_progress: OnProgress | None = None,
) -> Embeddings:
    """Embed a slide's tiles. Stored tiles are not done again.

    `region` is a shapely shape in level-0 pixels, or an annotation file; without one it is the slide's tissue, or
    with `tissue_only=False` the whole slide. Embeddings are stored in the project `out`, or else in the default one.
    `on_progress` is told how many tiles are done and of how many, and may raise to stop.
    A backbone named `imported:NAME` gives the features that were imported for the slide under that name.
    """
    analysis = Embed.from_settings(settings, device=device, **area_options(region, tissue_only))
    progress = progress_for(on_progress)
    return run_analysis(analysis, store_for(slide, out, progress), progress)


def area_options(region: Region, tissue_only: bool) -> dict[str, Any]:
    return {"region": Path(region) if isinstance(region, str | os.PathLike) else region, "tissue_only": tissue_only}
