"""Scores and hotspots as rows of CSV files."""

from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.results.hotspots import Hotspot
from napari_pluto.results.score_settings import ScoreSettings
from napari_pluto.results.scores import Score

_MADE_WITH = ("threshold_1", "threshold_2", "threshold_3", "types_head")
"""Each slide may have its own, from the viewer."""
SCORE_COLUMNS = (
    *("slide", "region", "class", "count", "positive", "positive_percent", "h_score", "per_mm2"),
    *("negative", "weak", "moderate", "strong", "area_mm2", "ki67_index", *_MADE_WITH),
)
HOTSPOT_COLUMNS = (
    *("slide", "rank", "class", "count", "positive", "positive_percent", "x", "y"),
    *("diameter_um", "min_cells", *_MADE_WITH),
)
TABLES = {"scores.csv": SCORE_COLUMNS, "hotspots.csv": HOTSPOT_COLUMNS}
Row = list[str | int | float | None]
"""What is unknown is None."""


def score_row(slide: str, score: Score) -> Row:
    count = score.count if score.is_scored else None
    is_graded = score.measured or count == 0
    positive, *grades = (each if is_graded else None for each in (score.positive, *score.grades))
    figures = score.positive_percent, score.h_score, score.per_mm2
    percent, h_score, per_mm2 = (None if figure is None else round(figure, 3) for figure in figures)
    more = [*grades, round(score.area_mm2, 6), percent if score.is_ki67_index else None]
    return [slide, score.region, score.type, count, positive, percent, h_score, per_mm2, *more]


def hotspot_row(slide: str, rank: int, type_name: str, spot: Hotspot, settings: ScoreSettings) -> Row:
    figures = (round(figure, 2) for figure in (spot.positive_percent, spot.x, spot.y))
    circle = settings.hotspot_diameter_um, settings.hotspot_min_cells
    return [slide, rank, type_name, spot.count, spot.positive, *figures, *circle]


def require_room_for_tables(out: Path) -> None:
    """A table of the user's that has one of these names is never written over."""
    for name, columns in TABLES.items():
        if (path := out / name).exists():
            with path.open("rb") as file:
                if not file.read(256).removeprefix(b"\xef\xbb\xbf").startswith(",".join(columns[:4]).encode()):
                    raise PlutoError(f"{path} is not a table that 'score' wrote. Move it, or give another --out.")
