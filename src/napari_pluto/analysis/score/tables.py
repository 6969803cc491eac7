"""Scores and hotspots as rows of CSV files."""

from napari_pluto.analysis.score.counts import RegionScore
from napari_pluto.analysis.score.hotspots import Hotspot
from napari_pluto.storage.nuclei.score_settings import ScoreSettings

_MADE_WITH = ("threshold_1", "threshold_2", "threshold_3", "types_head", "mpp", "nuclei_head", "quality", "edited")
"""How a row was made, which may differ from slide to slide."""
SCORE_COLUMNS = (
    *("slide", "region", "class", "count", "positive", "positive_percent", "h_score", "per_mm2"),
    *("negative", "weak", "moderate", "strong", "area_mm2", "ki67_index", "artefact_mm2", *_MADE_WITH),
)
HOTSPOT_COLUMNS = (
    *("slide", "rank", "class", "count", "positive", "positive_percent", "x", "y"),
    *("diameter_um", "min_cells", *_MADE_WITH),
)
Row = list[str | int | float | None]
"""What is unknown is None."""


def score_row(slide: str, score: RegionScore) -> Row:
    count = score.count if score.is_scored else None
    is_graded = score.measured or count == 0
    positive, *grades = (each if is_graded else None for each in (score.positive, *score.grades))
    numbers = score.positive_percent, score.h_score, score.per_mm2
    percent, h_score, per_mm2 = (None if number is None else round(number, 3) for number in numbers)
    more = [*grades, round(score.area_mm2, 6), percent if score.is_ki67_index else None]
    return [slide, score.region, score.type, count, positive, percent, h_score, per_mm2, *more]


def hotspot_row(slide: str, rank: int, type_name: str, spot: Hotspot, settings: ScoreSettings) -> Row:
    numbers = (round(number, 2) for number in (spot.positive_percent, spot.x, spot.y))
    circle = settings.hotspot_diameter_um, settings.hotspot_min_cells
    return [slide, rank, type_name, spot.count, spot.positive, *numbers, *circle]
