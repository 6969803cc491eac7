"""Counts, percent positive, H-score and density, for each area and type."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from napari_pluto.analysis.score.areas import Area
from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.storage.nuclei.staining import Staining, is_ki67
from napari_pluto.storage.nuclei.table import NucleusTable
from napari_pluto.storage.objects.objects import are_within
from napari_pluto.storage.positivity import GRADE_NAMES, Grades

ALL, UNTYPED = "all", "untyped"
_STATES = 1 + len(GRADE_NAMES)


@dataclass(frozen=True)
class RegionScore:
    """The counts of one type, or of all nuclei, in one region."""

    region: str
    type: str
    count: int
    grades: tuple[int, ...]
    """How many are negative, 1+, 2+ and 3+."""
    area_mm2: float
    is_tumour: bool = False
    """Whether these are tumour cells on IHC, by types that were not learned on H&E alone."""
    staining: Staining | None = None
    marker: str = ""

    @property
    def is_ki67_index(self) -> bool:
        """Whether the percent positive is one, if a marker that is not named is Ki-67."""
        return self.is_tumour and self.staining == "nuclear" and (not self.marker or is_ki67(self.marker))

    @property
    def is_called_ki67_index(self) -> bool:
        return self.is_ki67_index and bool(self.marker)

    @property
    def is_scored(self) -> bool:
        """Where nothing has been segmented, the count is not 0 but unknown."""
        return bool(self.count or self.area_mm2)

    @property
    def measured(self) -> int:
        return sum(self.grades)

    @property
    def positive(self) -> int:
        return sum(self.grades[1:])

    @property
    def positive_percent(self) -> float | None:
        return 100 * self.positive / self.measured if self.measured else None

    @property
    def h_score(self) -> float | None:
        weighted = sum(grade * count for grade, count in enumerate(self.grades))
        return 100 * weighted / self.measured if self.measured else None

    @property
    def per_mm2(self) -> float | None:
        return self.count / self.area_mm2 if self.area_mm2 else None

    @property
    def positivity_name(self) -> str:
        return "Ki-67 index" if self.is_called_ki67_index else "Percent positive"


def leading(scores: Sequence[RegionScore]) -> RegionScore:
    """The first of tumour cells that has any, or else the first total."""
    return next((score for score in scores if score.is_tumour and score.measured), scores[0])


class Scorer:
    """Finds once which nuclei are in which area, so that scoring them again is one count."""

    def __init__(self, table: NucleusTable, areas: Sequence[Area]) -> None:
        self.table, self.areas = table, list(areas)
        self.sizes_mm2 = [area.area_mm2 for area in areas]
        """Of what a filter by distance leaves of each area."""
        self.filtered_by: object = None
        self._unfiltered: Scorer | None = None
        self._other: tuple[Sequence[Area], Scorer] | None = None
        self._shape = len(areas), 1 + len(table.type_names), _STATES
        self._take(_members(table, self.areas))

    @property
    def unfiltered(self) -> "Scorer":
        return self._unfiltered or self

    def keeping(self, is_kept: Mask, sizes_mm2: list[float], filtered_by: object) -> "Scorer":
        """A scorer of just these of the unfiltered rows."""
        if filtered_by is None:
            return self.unfiltered
        kept = copy(whole := self.unfiltered)
        kept.sizes_mm2, kept.filtered_by, kept._unfiltered = sizes_mm2, filtered_by, whole
        kept._take([rows[is_kept[rows]] for rows in whole._members])
        return kept

    def of_other(self, areas: Sequence[Area]) -> "Scorer":
        """An unfiltered scorer of the same nuclei in other areas. The last is kept."""
        whole = self.unfiltered
        if whole._other is None or whole._other[0] is not areas:
            whole._other = areas, Scorer(self.table, areas)
        return whole._other[1]

    def split(self, area_number: int, parts: Labels, part_count: int, grades: Grades) -> Labels:
        """An area's counts by part, by type after the untyped, and by grade after the unmeasured."""
        rows, shape = self._members[area_number], (part_count, *self._shape[1:])
        bins = (parts.astype(int) * shape[1] + 1 + self.table.type_codes[rows]) * _STATES + 1 + grades[rows]
        return np.bincount(bins, minlength=np.prod(shape)).reshape(shape)

    def scores(self, grades: Grades, staining: Staining | None = None, marker: str = "") -> list[RegionScore]:
        """For each area the total, and then each type. Without a staining, nothing is graded."""
        counts = np.bincount(self._bins + grades[self._rows], minlength=np.prod(self._shape)).reshape(self._shape)
        names = self._type_titles()
        scores, tumour = [], self.table.tumour_types if staining and not self.table.are_types_from_h_and_e else []
        for area, mm2, by_type in zip(self.areas, self.sizes_mm2, counts, strict=True):
            rows = [(ALL, by_type.sum(axis=0)), *zip(names, by_type[1:], strict=True)]
            rows += [(UNTYPED, by_type[0])] if names and by_type[0].any() else []
            scores += [
                RegionScore(
                    area.name,
                    name,
                    int(states.sum()),
                    tuple(states[1:].tolist()),
                    mm2,
                    name in tumour,
                    staining,
                    marker,
                )
                for name, states in rows
            ]
        return scores

    def rows(self, area_number: int | None = None, type_name: str | None = None) -> Labels:
        """The table's rows that are in one area or in any, and of one type or of all, in ascending order."""
        rows = self._in_any if area_number is None else self._members[area_number]
        if type_name in (None, ALL):
            return rows
        names = self._type_titles()
        return rows[self.table.type_codes[rows] == (names.index(type_name) if type_name in names else -1)]

    def _type_titles(self) -> list[str]:
        """A user's type must not pass for the total."""
        return [f"{name} (type)" if name in (ALL, UNTYPED) else name for name in self.table.type_names]

    def histogram(
        self, values: Floats, edges: Floats, area_number: int | None = None, type_name: str | None = None
    ) -> Labels:
        """Values past the first or last edge count in the bin there."""
        chosen = values[self.rows(area_number, type_name)]
        return np.histogram(chosen[~np.isnan(chosen)].astype(float).clip(edges[0], edges[-1]), edges)[0]

    def region_names(self) -> tuple[Labels, list[str]]:
        """For each row a place in the list, or -1. A nucleus in overlapping areas has all their names."""
        codes, names = np.full(len(self.table), -1), list[str]()
        for area, rows in zip(self.areas, self._members, strict=True):
            earlier, places = np.unique(codes[rows], return_inverse=True)
            codes[rows] = len(names) + places
            names += [area.name if code < 0 else f"{names[code]}; {area.name}" for code in earlier]
        return codes, names

    def _take(self, members: list[Labels]) -> None:
        self._members, self._rows = members, np.concatenate([np.empty(0, np.int64), *members])
        numbers = np.repeat(np.arange(len(members)), [len(rows) for rows in members])
        self._bins = (numbers * self._shape[1] + 1 + self.table.type_codes[self._rows]) * _STATES + 1
        self.is_in_any: Mask = np.bincount(self._rows, minlength=len(self.table)) > 0
        self._in_any = np.flatnonzero(self.is_in_any)


def _members(table: NucleusTable, areas: Sequence[Area]) -> list[Labels]:
    if not areas:
        return []
    order = np.argsort(table.x)
    x, y = table.x[order], table.y[order]

    def inside(area: Area) -> Labels:
        if area.geometry.is_empty:
            return np.empty(0, np.int64)
        left, top, right, bottom = area.geometry.bounds
        start, stop = np.searchsorted(x, [left - 1, right + 1])
        near = start + np.flatnonzero((y[start:stop] >= top - 1) & (y[start:stop] <= bottom + 1))
        return np.sort(order[near[are_within(area.geometry, x[near], y[near])]])

    return [inside(area) for area in areas]
