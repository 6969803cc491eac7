"""What `score` returns."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from napari_pluto.results.export import GRADE, TYPE, Details
from napari_pluto.results.hotspots import Hotspot, find_hotspots
from napari_pluto.results.nucleus_facts import keys_of
from napari_pluto.results.nucleus_table import MEASURES, NucleusTable
from napari_pluto.results.objects import Objects
from napari_pluto.results.positivity import GRADE_NAMES, Grades, grades
from napari_pluto.results.score_areas import Area
from napari_pluto.results.score_settings import ScoreSettings
from napari_pluto.results.score_tables import SCORE_COLUMNS, Row, hotspot_row, score_row
from napari_pluto.results.scores import ALL, Score, Scorer
from napari_pluto.results.segmentation import Segmentation
from napari_pluto.results.stains import Stains
from napari_pluto.results.store import Manifest
from napari_pluto.tables import write_table

SHIPPED_TYPES_NOTE = (
    "The cell types were learned on H&E, so on IHC they are unreliable, and so is the Ki-67 index. "
    "Teach types on this stain in the viewer."
)
_ADDED_MEASURES = [name for name in MEASURES if name != "area_um2"]


@dataclass(frozen=True)
class Scoring:
    """A slide's nuclei and their scores. `dataclasses.replace` with other stains or settings runs no model."""

    segmentation: Segmentation
    scorer: Scorer
    stains: Stains
    settings: ScoreSettings
    slide_name: str

    @property
    def table(self) -> NucleusTable:
        return self.scorer.table

    @property
    def areas(self) -> list[Area]:
        return self.scorer.areas

    @property
    def has_dab(self) -> bool:
        """Without it, as on H&E, nothing is positive or negative."""
        return self.stains.dab is not None

    @property
    def manifest(self) -> Manifest | None:
        return self.segmentation.store.manifest if self.segmentation.store else None

    @cached_property
    def scores(self) -> list[Score]:
        return self.scorer.scores(self.stains, self.settings.thresholds)

    @cached_property
    def grades(self) -> Grades:
        """For each row of `table`."""
        return grades(self.table.values("dab_od", self.stains), self.settings.thresholds)

    @property
    def hotspot_type(self) -> str:
        return next(iter(self.table.tumour_types), ALL)

    @cached_property
    def hotspots(self) -> list[Hotspot]:
        rows = self.scorer.rows(None, None if self.hotspot_type == ALL else self.hotspot_type)
        size, least = self.settings.hotspot_diameter_um, self.settings.hotspot_min_cells
        return find_hotspots(self.table, rows, self.grades > 0, size, least)

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of the figures should know."""
        notes = [SHIPPED_TYPES_NOTE] if self.has_dab and self.table.types and self.table.types.is_shipped else []
        if empty := [area.name for area in self.areas if area.geometry.is_empty]:
            notes.append(f"Nothing is left to score of {_some(empty)}: off the slide, or all left out.")
        if partial := [area for area in self.areas if area.unsegmented_mm2]:
            missed, names = sum(area.unsegmented_mm2 for area in partial), _some([area.name for area in partial])
            notes.append(f"{missed:.3g} mm² of {names} is not segmented, and does not count.")
        if unmeasured := np.count_nonzero(~self.table.is_measured[self.scorer.rows()]):
            notes.append(f"Nuclei that are counted but not measured yet: {unmeasured:,}.")
        return notes

    def export(
        self, path: str | os.PathLike[str], on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> None:
        """The nuclei with their measurements, types and positivity, as `.csv`, `.geojson` or `.parquet`."""
        measures = [name for name in _ADDED_MEASURES if self.has_dab or name != "dab_od"]
        labels = [TYPE, GRADE] if self.has_dab else [TYPE]
        colours = self.table.types.colours if self.table.types else {}
        self.segmentation.export(path, on_progress, Details(measures, labels, self._with_details, colours))

    def write_scores(self, path: str | os.PathLike[str]) -> None:
        write_table(Path(path), [SCORE_COLUMNS, *self.score_rows(self.slide_name)])

    def score_rows(self, slide: str) -> list[Row]:
        return [score_row(slide, score) for score in self.scores]

    def hotspot_rows(self, slide: str) -> list[Row]:
        kind, size = self.hotspot_type, self.settings.hotspot_diameter_um
        return [hotspot_row(slide, rank, kind, spot, size) for rank, spot in enumerate(self.hotspots, start=1)]

    def _with_details(self, objects: Objects) -> Objects:
        rows, table = self.table.rows_of(objects.table["id"].to_numpy()), objects.table
        known = np.flatnonzero(rows >= 0)
        # An id may have gone to another nucleus since the table was loaded.
        known = known[self.table.key[rows[known]] == keys_of(objects)[known]]

        def column(values: np.ndarray, unknown: float) -> np.ndarray:
            found = np.full(len(rows), unknown, type(unknown))
            found[known] = values[rows[known]]
            return found

        for name in _ADDED_MEASURES:
            values = column(self.table.values(name, self.stains), np.nan).round(4)
            table = table.append_column(name, pa.array(values, from_pandas=True))
        labels = ((TYPE, self.table.type_codes, self.table.type_names), (GRADE, self.grades, GRADE_NAMES))
        for name, codes, names in labels:
            chosen = column(codes, -1)
            table = table.append_column(name, pa.array(names, pa.string()).take(pa.array(chosen, mask=chosen < 0)))
        return Objects(table)


def _some(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
