from .analysis.annotations.exporting import export_annotations
from .analysis.annotations.importing import import_annotations
from .analysis.classify.api import classify
from .analysis.dataset.export import export_dataset
from .analysis.embed.api import embed
from .analysis.maps.analysis import open_strokes
from .analysis.maps.teach import teach_map
from .analysis.outline.regions import Regions, open_regions
from .analysis.score.analysis import score
from .analysis.score.report.page import write_report
from .analysis.score.scoring import Scoring
from .analysis.segment.analysis import segment
from .errors import PlutoError
from .geometry import Box
from .models.backbone.embedding_settings import EmbeddingSettings
from .project.project import open_corrections
from .runner.study import Study, open_project
from .slide.opening import open_slide
from .slide.slide import Slide
from .storage.annotations.files import Annotations, read_annotations, write_annotations
from .storage.annotations.model import Annotation
from .storage.corrections.corrections import Corrections, NamedRegion
from .storage.embeddings.classifications import Classification
from .storage.embeddings.embeddings import Embeddings
from .storage.maps.tissue_map import TissueMap
from .storage.nuclei.score_settings import ScoreSettings
from .storage.nuclei.stains import Stains
from .storage.segmentation.segmentation import Segmentation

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
    "Regions",
    "ScoreSettings",
    "Scoring",
    "Segmentation",
    "Slide",
    "Stains",
    "Study",
    "TissueMap",
    "classify",
    "embed",
    "export_annotations",
    "export_dataset",
    "import_annotations",
    "open_corrections",
    "open_project",
    "open_regions",
    "open_slide",
    "open_strokes",
    "read_annotations",
    "score",
    "segment",
    "teach_map",
    "write_annotations",
    "write_report",
]
