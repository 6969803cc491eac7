"""Whole-slide pathology analysis on one small frozen vision transformer. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_pluto.errors import PlutoError
    from napari_pluto.geometry import Box
    from napari_pluto.inference.classify import Classification, classify
    from napari_pluto.inference.embed import embed
    from napari_pluto.inference.segment import segment
    from napari_pluto.models.embedding_settings import EmbeddingSettings
    from napari_pluto.results.embeddings import Embeddings
    from napari_pluto.results.segmentation import Segmentation
    from napari_pluto.slide.opening import open_slide
    from napari_pluto.slide.slide import Slide

__all__ = [
    "Box",
    "Classification",
    "EmbeddingSettings",
    "Embeddings",
    "PlutoError",
    "Segmentation",
    "Slide",
    "classify",
    "embed",
    "open_slide",
    "segment",
]

# Loaded on first use, so that the models can be imported where the slide libraries are missing.
_MODULES = {
    "Box": "geometry",
    "Classification": "inference.classify",
    "EmbeddingSettings": "models.embedding_settings",
    "Embeddings": "results.embeddings",
    "PlutoError": "errors",
    "Segmentation": "results.segmentation",
    "Slide": "slide.slide",
    "classify": "inference.classify",
    "embed": "inference.embed",
    "open_slide": "slide.opening",
    "segment": "inference.segment",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
