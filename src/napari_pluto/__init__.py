"""Whole-slide pathology analysis on one small frozen vision transformer. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_pluto.errors import PlutoError
    from napari_pluto.geometry import Box
    from napari_pluto.inference.classify import Classification, classify
    from napari_pluto.inference.dataset import export_dataset
    from napari_pluto.inference.embed import embed
    from napari_pluto.inference.report import write_report
    from napari_pluto.inference.score import score
    from napari_pluto.inference.segment import segment
    from napari_pluto.models.embedding_settings import EmbeddingSettings
    from napari_pluto.results.annotations.exporting import export_annotations
    from napari_pluto.results.annotations.files import Annotations, read_annotations, write_annotations
    from napari_pluto.results.annotations.importing import import_annotations
    from napari_pluto.results.annotations.model import Annotation
    from napari_pluto.results.corrections import Corrections, NamedRegion, open_corrections
    from napari_pluto.results.embeddings import Embeddings
    from napari_pluto.results.score_settings import ScoreSettings
    from napari_pluto.results.scoring import Scoring
    from napari_pluto.results.segmentation import Segmentation
    from napari_pluto.results.stains import Stains
    from napari_pluto.slide.opening import open_slide
    from napari_pluto.slide.slide import Slide

__all__ = [
    "Annotation",
    "Annotations",
    "Box",
    "Classification",
    "Corrections",
    "EmbeddingSettings",
    "Embeddings",
    "NamedRegion",
    "PlutoError",
    "ScoreSettings",
    "Scoring",
    "Segmentation",
    "Slide",
    "Stains",
    "classify",
    "embed",
    "export_annotations",
    "export_dataset",
    "import_annotations",
    "open_corrections",
    "open_slide",
    "read_annotations",
    "score",
    "segment",
    "write_annotations",
    "write_report",
]

# Loaded on first use, so that the models can be imported where the slide libraries are missing.
_MODULES = {
    "Annotation": "results.annotations.model",
    "Annotations": "results.annotations.files",
    "Box": "geometry",
    "Classification": "inference.classify",
    "Corrections": "results.corrections",
    "EmbeddingSettings": "models.embedding_settings",
    "Embeddings": "results.embeddings",
    "NamedRegion": "results.corrections",
    "PlutoError": "errors",
    "ScoreSettings": "results.score_settings",
    "Scoring": "results.scoring",
    "Segmentation": "results.segmentation",
    "Slide": "slide.slide",
    "Stains": "results.stains",
    "classify": "inference.classify",
    "embed": "inference.embed",
    "export_annotations": "results.annotations.exporting",
    "export_dataset": "inference.dataset",
    "import_annotations": "results.annotations.importing",
    "open_corrections": "results.corrections",
    "open_slide": "slide.opening",
    "read_annotations": "results.annotations.files",
    "score": "inference.score",
    "segment": "inference.segment",
    "write_annotations": "results.annotations.files",
    "write_report": "inference.report",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
