"""Compartments, bands and the totals of region classes as tables, and each nucleus's place as columns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from napari_pluto.analysis.score.counts import ALL
from napari_pluto.analysis.score.spatial.parts import Composition
from napari_pluto.analysis.score.tables import (
    BANDS,
    COLUMNS,
    COMPARTMENTS,
    COMPOSITION,
    HOTSPOTS,
    SCORES,
    TOTALS,
    Row,
    part_cells,
)
from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.storage.nuclei.score_settings import EPITHELIUM

if TYPE_CHECKING:
    from napari_pluto.analysis.score.scoring import Scoring

COMPARTMENT = "compartment"


def table_rows(scoring: "Scoring", table: str, slide: str) -> list[Row]:
    if table not in COLUMNS:
        raise PlutoError(f"There is no table '{table}'. Give one of: {', '.join(COLUMNS)}.")
    if table in (SCORES, HOTSPOTS):
        return scoring.score_rows(slide) if table == SCORES else scoring.hotspot_rows(slide)
    return list({COMPARTMENTS: _compartment_rows, BANDS: _band_rows, TOTALS: _total_rows}[table](scoring, slide))


def composition_cells(composition: Composition, type_name: str) -> Row:
    numbers = [(getattr(composition, name), 6 if name.endswith("mm2") else 3) for name in COMPOSITION[:-2]]
    numbers += [(density, 3) for density in composition.per_mm2(type_name)]
    return [None if number is None else round(number, digits) for number, digits in numbers]


def _compartment_rows(scoring: "Scoring", slide: str) -> Iterator[Row]:
    for each in scoring.compartments:
        yield [slide, each.region, each.compartment, *part_cells(each, scoring.has_dab)]


def _band_rows(scoring: "Scoring", slide: str) -> Iterator[Row]:
    for band in scoring.bands if scoring.settings.band_um else ():
        target = str(scoring.distances().target)
        yield [slide, band.region, target, band.from_um, band.to_um, *part_cells(band, scoring.has_dab)]


def _total_rows(scoring: "Scoring", slide: str) -> Iterator[Row]:
    if totals := scoring.totals:
        made_of = {each.region: each for each in totals.compositions}
        whole = [(ALL, each) for each in totals.scores if each.is_scored]
        for name, score in (*whole, *((each.compartment, each) for each in totals.compartments)):
            cells = part_cells(score, totals.has_dab) + composition_cells(made_of[score.region], score.type)
            yield [slide, score.region, name, *cells]


def place_columns(scoring: "Scoring") -> dict[str, Floats]:
    """For each row of the table: its distances, and under a filter whether it is counted. NaN is unknown."""
    columns = {}
    for text in (EPITHELIUM, scoring.settings.distance_to):
        if scoring.places.has(text, scoring.table):
            distances = scoring.distances(text)
            columns[distances.target.column] = np.where(np.isinf(distances.um), np.nan, distances.um)
    if scoring.scorer.filtered_by:
        columns["counted"] = scoring.scorer.is_in_any.astype(float)
    return columns
