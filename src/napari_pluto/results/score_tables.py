"""Scores and hotspots as rows of CSV files."""

from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.results.hotspots import Hotspot
from napari_pluto.results.scores import Score

SCORE_COLUMNS = (
    *("slide", "region", "class", "count", "positive", "positive_percent", "h_score", "per_mm2"),
    *("negative", "weak", "moderate", "strong", "area_mm2", "ki67_index"),
)
HOTSPOT_COLUMNS = ("slide", "rank", "class", "count", "positive", "positive_percent", "x", "y", "diameter_um")
TABLES = {"scores.csv": SCORE_COLUMNS, "hotspots.csv": HOTSPOT_COLUMNS}
Row = list[str | int | float | None]
"""What is unknown is None."""


def score_row(slide: str, score: Score) -> Row:
    is_graded = score.measured or not score.count
    positive, *grades = (count if is_graded else None for count in (score.positive, *score.grades))
    figures = score.positive_percent, score.h_score, score.per_mm2
    percent, h_score, per_mm2 = (None if figure is None else round(figure, 3) for figure in figures)
    more = [*grades, round(score.area_mm2, 6), percent if score.is_ki67_index else None]
    return [slide, score.region, score.type, score.count, positive, percent, h_score, per_mm2, *more]


def hotspot_row(slide: str, rank: int, type_name: str, spot: Hotspot, diameter_um: float) -> Row:
    figures = (round(figure, 2) for figure in (spot.positive_percent, spot.x, spot.y))
    return [slide, rank, type_name, spot.count, spot.positive, *figures, diameter_um]


def require_room_for_tables(out: Path) -> None:
    """A table of the user's that has one of these names is never written over."""
    for name, columns in TABLES.items():
        if (path := out / name).exists():
            with path.open("rb") as file:
                if not file.read(256).removeprefix(b"\xef\xbb\xbf").startswith(",".join(columns[:4]).encode()):
                    raise PlutoError(f"{path} is not a table that 'score' wrote. Move it, or give another --out.")
