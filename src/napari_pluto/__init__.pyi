from .analysis.score.analysis import score
from .analysis.segment.analysis import segment
from .errors import PlutoError
from .geometry import Box
from .inference.classify import classify
from .inference.dataset import export_dataset
from .inference.embed import embed
from .inference.report import write_report
from .models.embedding_settings import EmbeddingSettings
from .project.project import open_corrections
from .results.annotations.exporting import export_annotations
from .results.annotations.files import Annotations, read_annotations, write_annotations
from .results.annotations.importing import import_annotations
from .results.annotations.model import Annotation
from .results.classifications import Classification
from .results.corrections import Corrections, NamedRegion
from .results.embeddings import Embeddings
from .results.score_settings import ScoreSettings
from .results.scoring import Scoring
from .results.segmentation import Segmentation
from .results.stains import Stains
from .runner.study import Study, open_project
from .slide.opening import open_slide
from .slide.slide import Slide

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
    "Study",
    "classify",
    "embed",
    "export_annotations",
    "export_dataset",
    "import_annotations",
    "open_corrections",
    "open_project",
    "open_slide",
    "read_annotations",
    "score",
    "segment",
    "write_annotations",
    "write_report",
]
