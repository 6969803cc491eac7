"""Scores and hotspots as rows of CSV files."""

from napari_pluto.analysis.score.counts import RegionScore
from napari_pluto.analysis.score.hotspots import Hotspot
from napari_pluto.analysis.score.staining import MembraneShares
from napari_pluto.storage.nuclei.score_settings import ScoreSettings

SCORES, HOTSPOTS, COMPARTMENTS, BANDS, TOTALS = (
    f"{name}.csv" for name in ("scores", "hotspots", "compartments", "bands", "totals")
)
_MADE_WITH = (
    *("threshold_1", "threshold_2", "threshold_3", "types_head", "mpp", "nuclei_head", "quality"),
    *("map_head", "filters", "staining", "marker", "cell_expansion_um", "edited"),
)
"""How a row was made, which may differ from slide to slide."""
COMPOSITION = (
    *("epithelium_mm2", "stroma_mm2", "tumour_stroma_ratio", "stroma_percent", "tumour_cellularity"),
    *("per_mm2_in_epithelium", "per_mm2_in_stroma"),
)
_MEMBRANES = tuple(
    f"{intensity}_{way}_percent" for way in MembraneShares._fields for intensity in ("weak", "moderate", "strong")
)
SCORE_COLUMNS = (
    *("slide", "region", "class", "count", "positive", "positive_percent", "h_score", "per_mm2"),
    *("negative", "weak", "moderate", "strong", "area_mm2", "ki67_index", "artefact_mm2", *COMPOSITION),
    *("dab_area_percent", *_MEMBRANES, *_MADE_WITH),
)
HOTSPOT_COLUMNS = (
    *("slide", "rank", "class", "count", "positive", "positive_percent", "x", "y"),
    *("diameter_um", "min_cells", *_MADE_WITH),
)
_OF_A_PART = (
    *("class", "count", "area_mm2", "per_mm2", "positive", "positive_percent", "h_score"),
    *("negative", "weak", "moderate", "strong"),
)
COMPARTMENT_COLUMNS = ("slide", "region", "compartment", *_OF_A_PART)
BAND_COLUMNS = ("slide", "region", "distance_to", "from_um", "to_um", *_OF_A_PART)
TOTAL_COLUMNS = ("slide", "region_class", "compartment", *_OF_A_PART, *COMPOSITION)
COLUMNS = {
    SCORES: SCORE_COLUMNS,
    HOTSPOTS: HOTSPOT_COLUMNS,
    COMPARTMENTS: COMPARTMENT_COLUMNS,
    BANDS: BAND_COLUMNS,
    TOTALS: TOTAL_COLUMNS,
}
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


def part_cells(score: RegionScore, has_dab: bool) -> Row:
    """The last columns of a compartment, a band or a total."""
    cells = dict(zip(SCORE_COLUMNS, score_row("", score), strict=False))
    cells |= {"count": score.count, "area_mm2": round(score.area_mm2, 9)}
    return [cells[name] if has_dab or name in _OF_A_PART[:4] else None for name in _OF_A_PART]


def stain_cells(dab_area_percent: float | None, shares: MembraneShares | None) -> Row:
    numbers = dab_area_percent, *((*shares.incomplete, *shares.complete) if shares else [None] * len(_MEMBRANES))
    return [None if number is None else round(number, 3) for number in numbers]


def hotspot_row(slide: str, rank: int, type_name: str, spot: Hotspot, settings: ScoreSettings) -> Row:
    numbers = (round(number, 2) for number in (spot.positive_percent, spot.x, spot.y))
    circle = settings.hotspot_diameter_um, settings.hotspot_min_cells
    return [slide, rank, type_name, spot.count, spot.positive, *numbers, *circle]
