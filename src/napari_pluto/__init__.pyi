from .analysis.annotations.exporting import ExportedAnnotations, export_annotations
from .analysis.annotations.importing import ImportedAnnotations, import_annotations
from .analysis.classify.api import classify
from .analysis.dataset.export import ExportedDataset, export_dataset
from .analysis.embed.api import embed
from .analysis.maps.analysis import open_strokes
from .analysis.maps.teach import TaughtMap, teach_map
from .analysis.outline.regions import Regions, open_regions
from .analysis.outline.smart import outline
from .analysis.score.api import score
from .analysis.score.areas import Area
from .analysis.score.counts import RegionScore
from .analysis.score.hotspots import Hotspot
from .analysis.score.report.page import write_report
from .analysis.score.scoring import Scoring
from .analysis.score.spatial.parts import BandScore, CompartmentScore, Composition
from .analysis.score.spatial.places import Distances
from .analysis.segment.analysis import segment
from .errors import ModelError, PlutoError, UnknownResolutionError
from .geometry import Box
from .heads import TrainedHead, list_heads, train
from .models.backbone.embedding_settings import EmbeddingSettings
from .project.project import open_corrections
from .runner.events import Outcome
from .runner.figure import figure, plot
from .runner.study import Study, open_project
from .slide.opening import open_slide
from .slide.slide import Slide
from .storage.annotations.files import Annotations, read_annotations, write_annotations
from .storage.annotations.model import Annotation
from .storage.corrections.corrections import Change, Corrections, NamedRegion
from .storage.embeddings.classifications import Classification
from .storage.embeddings.embeddings import Embeddings
from .storage.embeddings.tiles import Tiles, TileScores
from .storage.maps.strokes import StrokeFile, Strokes
from .storage.maps.tissue_map import TissueMap
from .storage.nuclei.score_settings import ScoreSettings
from .storage.nuclei.stains import Stains
from .storage.nuclei.table import NucleusTable
from .storage.objects.objects import Objects
from .storage.segmentation.segmentation import Segmentation

__version__: str

__all__ = [
    "Annotation",
    "Annotations",
    "Area",
    "BandScore",
    "Box",
    "Change",
    "Classification",
    "CompartmentScore",
    "Composition",
    "Corrections",
    "Distances",
    "EmbeddingSettings",
    "Embeddings",
    "ExportedAnnotations",
    "ExportedDataset",
    "Hotspot",
    "ImportedAnnotations",
    "ModelError",
    "NamedRegion",
    "NucleusTable",
    "Objects",
    "Outcome",
    "PlutoError",
    "RegionScore",
    "Regions",
    "ScoreSettings",
    "Scoring",
    "Segmentation",
    "Slide",
    "Stains",
    "StrokeFile",
    "Strokes",
    "Study",
    "TaughtMap",
    "TileScores",
    "Tiles",
    "TissueMap",
    "TrainedHead",
    "UnknownResolutionError",
    "classify",
    "embed",
    "export_annotations",
    "export_dataset",
    "figure",
    "import_annotations",
    "list_heads",
    "open_corrections",
    "open_project",
    "open_regions",
    "open_slide",
    "open_strokes",
    "outline",
    "plot",
    "read_annotations",
    "score",
    "segment",
    "teach_map",
    "train",
    "write_annotations",
    "write_report",
]
