"""Each scored nucleus's compartment, and its signed distance to a class of the map, to regions or to cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_pluto.analysis.score.areas import Area, Samples, class_of
from napari_pluto.analysis.score.spatial.borders import Border, border_of_label, border_of_points, border_of_shape
from napari_pluto.analysis.score.spatial.mapping import tumour_class
from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.class_names import is_tumour
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.annotations.regions import merge_regions
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.maps.taught import BACKGROUND
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.storage.nuclei.score_settings import CELLS, EPITHELIUM, REACH_UM, REGIONS
from napari_pluto.storage.nuclei.table import NucleusTable
from napari_pluto.storage.objects.objects import are_within
from napari_pluto.tables import column_names

_PIECE_UM, _LEAST_UM, _MOST_KEPT = 4, 0.01, 4


class Target(NamedTuple):
    """What distances are measured to."""

    kind: str
    """`REGIONS`, `CELLS`, or empty for a class of the map."""
    name: str

    def __str__(self) -> str:
        return self.kind + self.name

    @property
    def words(self) -> str:
        return f"{self.name} {self.kind[:-1]}".strip()

    @property
    def column(self) -> str:
        return f"distance_to_{column_names([self.words])[0]}_um"


class Profile(NamedTuple):
    """An area's size by the map's label and by distance, in whole microns rounded up."""

    labels: Labels
    microns: Labels
    mm2: Floats


@dataclass(frozen=True, eq=False)
class Distances:
    target: Target
    um: Floats
    """For each row of the table. Negative inside, infinite if too far to know, and NaN if the nucleus is not scored."""
    profiles: Mapping[Samples | None, Profile]
    """By an area's samples."""


def whole_microns(um: Floats) -> Labels:
    """Rounded up. All that is out of reach is one step beyond it."""
    return np.ceil(um.clip(-REACH_UM, REACH_UM + 1)).astype(np.int16)


@dataclass(frozen=True, eq=False)
class Places:
    """It holds for any types, stains and settings of one table of nuclei."""

    tissue_map: TissueMap | None
    labels: Labels
    """The map's, for each row of the table."""
    rows: Labels
    """Those that are scored."""
    areas: Sequence[Area]
    regions: Sequence[NamedRegion]
    is_all_mapped: bool = True
    """If False, there is tissue beyond the regions' surroundings that the map leaves out."""
    _latest: list[tuple[object, Distances]] = field(default_factory=list, init=False, repr=False)

    @property
    def compartments(self) -> tuple[str, ...]:
        """By label."""
        return (BACKGROUND, *self.tissue_map.classes) if self.tissue_map else ()

    def targets(self, table: NucleusTable) -> list[Target]:
        region_classes = dict.fromkeys(name for region in self.regions if (name := class_of(region)))
        kinds = ("", self.compartments[1:]), (REGIONS, region_classes), (CELLS, table.type_names)
        return [Target(kind, name) for kind, names in kinds for name in names]

    def find(self, text: str, table: NucleusTable) -> Target:
        """It is not among `targets` if this slide has no such thing. Any word for tumour means the slide's own."""
        kind = next((each for each in (REGIONS, CELLS) if text.casefold().startswith(each)), "")
        name = text[len(kind) :].strip()
        names = [each.name for each in self.targets(table) if each.kind == kind]
        alike = [each for each in names if each.casefold().removesuffix("s") == name.casefold().removesuffix("s")]
        if is_tumour(name) or (name, kind) == (EPITHELIUM, ""):
            alike += (
                table.tumour_types if kind == CELLS else filter(is_tumour, names) if kind else [tumour_class(names)]
            )
        return Target(kind, name if name in names else next(iter(alike), name))

    def has(self, text: str, table: NucleusTable) -> bool:
        return self.find(text, table) in self.targets(table)

    @cached_property
    def compartment_codes(self) -> Labels:
        """For each row of the table a place in `compartments`, or -1 if it is not scored."""
        codes = np.full(len(self.labels), -1, np.int16)
        codes[self.rows] = self.labels[self.rows] if self.tissue_map else -1
        return codes

    def with_numbered_classes(self) -> tuple["Places", dict[str, str]]:
        """For a report that must not tell the case, with the new name of each class of regions."""
        names = dict.fromkeys(filter(None, map(class_of, self.regions)))
        numbered = {name: f"Class {number}" for number, name in enumerate(names, start=1)}
        regions = [NamedRegion(each.geometry, numbered.get(class_of(each), "")) for each in self.regions]
        return replace(self, regions=regions), numbered

    def distances(self, text: str, table: NucleusTable, progress: Progress = SILENT) -> Distances:
        """The latest few are kept. The viewer asks for them from two threads."""
        target = self.find(text, table)
        types = table.type_codes if target.kind == CELLS else None
        known = [each for each in self._latest[:] if each[0] is types and each[1].target == target]
        found = known[0] if known else (types, self._measure(target, table, progress))
        self._latest[:] = [found, *(each for each in self._latest if each is not found)][:_MOST_KEPT]
        return found[1]

    def _measure(self, target: Target, table: NucleusTable, progress: Progress) -> Distances:
        border, inside, own = self._border(target, table, progress)

        def signed(x: Floats, y: Floats, labels: Labels, skips_nearest: bool = False) -> Floats:
            um = (border.distances(x, y, skips_nearest, progress) * table.mpp).round(2).clip(_LEAST_UM)
            if not target.kind and not self.is_all_mapped:
                um[um > REACH_UM] = np.inf
            return np.where(inside(x, y, labels), -um, um)

        def profile(samples: Samples) -> Profile:
            microns, steps = whole_microns(signed(samples.x, samples.y, samples.labels)), 2 * REACH_UM + 2
            sizes = np.bincount(samples.labels.astype(int) * steps + microns + REACH_UM, samples.mm2)
            labels, places = np.divmod(np.flatnonzero(sizes), steps)
            return Profile(labels, places - REACH_UM, sizes[sizes > 0].astype(float))

        um = np.full(len(table), np.nan)
        for rows, is_own in ((np.setdiff1d(self.rows, own, assume_unique=True), False), (own, True)):
            um[rows] = signed(table.x[rows], table.y[rows], self.labels[rows], is_own)
        return Distances(target, um, {area.samples: profile(area.samples) for area in self.areas if area.samples})

    def _border(
        self, target: Target, table: NucleusTable, progress: Progress
    ) -> tuple[Border, Callable[[Floats, Floats, Labels], Mask | bool], Labels]:
        """The border, a test of which points are inside it, and the rows of the nuclei that are part of it."""
        own, is_there = self.rows[:0], target in self.targets(table)
        if is_there and target.kind == REGIONS:
            shape = merge_regions([each.geometry for each in self.regions if class_of(each) == target.name])
            return border_of_shape(shape, _PIECE_UM / table.mpp), lambda x, y, _: are_within(shape, x, y), own
        if is_there and self.tissue_map and not target.kind:
            label = self.tissue_map.label_of(target.name)
            return border_of_label(self.tissue_map, label, progress), lambda x, y, labels: labels == label, own
        if is_there:
            own = self.rows[table.type_codes[self.rows] == table.type_names.index(target.name)]
        return border_of_points(table.x[own], table.y[own]), lambda *_: False, own
