"""What a scoring adds to each nucleus that is exported."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from napari_pluto.analysis.score.spatial.tables import COMPARTMENT, place_columns
from napari_pluto.arrays import Floats, Labels
from napari_pluto.storage.nuclei.columns import keys_of
from napari_pluto.storage.nuclei.stored_cells import StoredCells
from napari_pluto.storage.objects.objects import SCHEMA, Objects
from napari_pluto.storage.positivity import GRADE_NAMES
from napari_pluto.storage.segmentation.export import GRADE, REGION, TYPE, Details

if TYPE_CHECKING:
    from napari_pluto.analysis.score.scoring import Scoring


def details_of(scoring: "Scoring") -> Details:
    """The columns that every file and table of the nuclei has."""
    labels = [TYPE, GRADE, REGION] if scoring.has_dab else [TYPE, REGION]
    colours = scoring.table.types.colours if scoring.table.types else {}
    codes, names = scoring.scorer.unfiltered.region_names()
    numbers, words = place_columns(scoring), {REGION: (codes, pa.array(names, pa.string()))}
    if scoring.places.compartments:
        words[COMPARTMENT] = scoring.places.compartment_codes, pa.array(scoring.places.compartments)
        labels.append(COMPARTMENT)
    expansion_um = scoring.table.cell_expansion_um if scoring.shows_cells else None
    cells = StoredCells(scoring.segmentation.source, expansion_um).outlines if expansion_um else None
    add = partial(_with_details, scoring, numbers, words)
    return Details([*_added_measures(scoring), *numbers], labels, add, colours, cells)


def _added_measures(scoring: "Scoring") -> list[str]:
    """Those that are not stored with the outlines."""
    return [each.name for each in scoring.measures if each.name not in SCHEMA.names]


def _with_details(
    scoring: "Scoring", numbers: Mapping[str, Floats], words: Mapping[str, tuple[Labels, pa.Array]], objects: Objects
) -> Objects:
    rows, table = scoring.table.rows_of(objects.table["id"].to_numpy()), objects.table
    known = np.flatnonzero(rows >= 0)
    # An id may have gone to another nucleus since the table was loaded.
    known = known[scoring.table.key[rows[known]] == keys_of(objects)[known]]

    def column(values: np.ndarray, unknown: float) -> np.ndarray:
        found = np.full(len(rows), unknown, type(unknown))
        found[known] = values[rows[known]]
        return found

    for name in _added_measures(scoring):
        values = column(scoring.values(name), np.nan).round(4) + 0.0  # Or a tiny negative is written as -0.
        table = table.append_column(name, pa.array(values, from_pandas=True))
    for name, values in numbers.items():
        table = table.append_column(name, pa.array(column(values, np.nan), from_pandas=True))
    labels: dict[str, tuple[Labels, Sequence[str]]] = {
        TYPE: (scoring.table.type_codes, scoring.table.type_names),
        GRADE: (scoring.grades, GRADE_NAMES),
    }
    for name, (codes, names) in (labels | dict(words)).items():
        chosen = column(codes, -1)
        table = table.append_column(name, pa.array(names, pa.string()).take(pa.array(chosen, mask=chosen < 0)))
    return Objects(table)
