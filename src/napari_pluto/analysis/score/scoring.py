"""What `score` returns."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_pluto.analysis.cells.detect import Votes, count_votes
from napari_pluto.analysis.score.areas import Area
from napari_pluto.analysis.score.counts import ALL, UNTYPED, RegionScore, Scorer, leading
from napari_pluto.analysis.score.details import details_of
from napari_pluto.analysis.score.hotspots import Hotspot, find_hotspots
from napari_pluto.analysis.score.spatial import parts
from napari_pluto.analysis.score.spatial.filters import filter_notes, filter_words, filtered
from napari_pluto.analysis.score.spatial.places import Distances, Places
from napari_pluto.analysis.score.spatial.tables import COMPARTMENT, composition_cells, table_rows
from napari_pluto.analysis.score.staining import MembraneShares, membrane_shares, staining_notes
from napari_pluto.analysis.score.tables import (
    COLUMNS,
    COMPARTMENTS,
    HOTSPOTS,
    SCORES,
    Row,
    hotspot_row,
    score_row,
    stain_cells,
)
from napari_pluto.analysis.stains.area import AreaColours
from napari_pluto.arrays import Floats, Labels
from napari_pluto.colours import GRADE_COLOURS, Colour
from napari_pluto.errors import PlutoError
from napari_pluto.frames import objects_matrix, table_frame
from napari_pluto.progress import SILENT, OnProgress, Progress, progress_for
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.artefacts import Artefacts
from napari_pluto.storage.nuclei.measurements import MEASURES, Measure, measures_for
from napari_pluto.storage.nuclei.score_settings import ScoreSettings
from napari_pluto.storage.nuclei.staining import PARTS, Staining
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.table import NucleusTable
from napari_pluto.storage.objects.store import Manifest
from napari_pluto.storage.plottable import Plottable
from napari_pluto.storage.positivity import GRADE_NAMES, USUAL_THRESHOLDS, Grades, Thresholds, grades
from napari_pluto.storage.segmentation.export import GRADE, TYPE
from napari_pluto.storage.segmentation.segmentation import Segmentation
from napari_pluto.tables import write_table

if TYPE_CHECKING:
    from anndata import AnnData
    from geopandas import GeoDataFrame
    from pandas import DataFrame

H_AND_E_TYPES_NOTE = (
    "The cell types were learned on H&E, so on IHC they are unreliable, and tumour cells do not lead the scores. "
    "Teach types on this stain in the viewer."
)
_GREY_NOTE = "The picture has no colour, so DAB cannot be told from haematoxylin, and nuclei are not graded."
_EXPORTING = "Exporting"
_FEW_CELLS = 100
"""With fewer, chance alone moves a percentage by up to ten points."""


@dataclass(frozen=True)
class Scoring(Plottable):
    """A slide's nuclei and their scores. `dataclasses.replace` with other stains or settings runs no model."""

    segmentation: Segmentation
    scorer: Scorer
    stains: Stains
    settings: ScoreSettings
    slide_store: SlideStore
    places: Places
    class_areas: Sequence[Area] = ()
    """For each class that has several regions, all of them as one."""
    left_out: Sequence[Area] = ()
    """The regions that are holes in the others."""
    artefacts: Artefacts = field(default_factory=Artefacts)
    """The ink, folds and blur that were cut out of the areas."""
    are_artefacts_edited: bool = False
    """Whether the user has kept, in the viewer, some that lie in the areas."""
    is_tissue_edited: bool = False
    """Whether the scored area is tissue that the user has painted."""
    drawn_regions: Sequence[str] = ()
    """The names of the scored regions, if they are the slide's own and were not given by the caller."""
    is_whole_tissue: bool = False
    """Whether there are no regions, not even holes."""
    types_note: str = ""
    """Says why the project's cell-types head was not used."""
    advice: Sequence[str] = ()
    """For a command's user: which of the slide's edits were applied, and any doubt about the stain."""
    slide_thresholds: Thresholds = USUAL_THRESHOLDS
    """Those that suit the slide's stain, if it is nuclear."""
    has_colour: bool = True
    colours: Sequence[AreaColours | None] = ()
    """Of each area, as far as they are sampled."""
    is_released: bool = False
    """Whether version 0.1 scored it. Its hotspots then stay as they were, though they need not fit in the areas."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "scorer", filtered(self))

    def __repr__(self) -> str:
        def described(score: RegionScore) -> str:
            percent = "" if score.positive_percent is None else f", {score.positive_percent:.1f}% positive"
            cells = "nuclei" if score.type == ALL else f"{score.type} nuclei"
            return f"{score.region}: {score.count:,} {cells}{percent}"

        return f"<Scoring of {self.slide_name}; {_some([*map(described, self.headlines)], '; ')}>"

    @property
    def slide_name(self) -> str:
        return self.slide_store.path.name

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

    @cached_property
    def votes(self) -> Votes:
        return count_votes(self.table, self.stains)

    @property
    def staining(self) -> Staining | None:
        """Where the DAB is graded. It is None on H&E, and if it is to be told from the slide but is unclear."""
        if not self.has_dab:
            return None
        return self.votes.staining(self.settings.marker) if self.settings.staining == "auto" else self.settings.staining

    @property
    def shows_cells(self) -> bool:
        """Whether whole cells are drawn and exported."""
        return self.staining not in (None, "nuclear") or self.settings.cell_expansion_um is not None

    @property
    def thresholds(self) -> Thresholds:
        """Those of the settings, or else the slide's."""
        return self.settings.thresholds or (self.slide_thresholds if self.staining == "nuclear" else USUAL_THRESHOLDS)

    @property
    def manifest(self) -> Manifest | None:
        return self.segmentation.store.manifest if self.segmentation.store else None

    @property
    def type_colours(self) -> dict[str, Colour]:
        return {**(self.table.types.colours if self.table.types else {}), **self.segmentation.colours()}

    @property
    def measures(self) -> list[Measure]:
        return measures_for(self.stains, self.table.cell_expansion_um is not None)

    def values(self, name: str) -> Floats:
        """A measurement, by the name of its column, for each row of `table`."""
        return self.table.values(name, self.stains)

    @property
    def graded(self) -> Measure:
        """The measurement that makes a nucleus positive or negative."""
        return MEASURES[PARTS[self.staining or "nuclear"].column]

    @property
    def graded_values(self) -> Floats:
        return self.values(self.graded.name) if self.staining else np.full(len(self.table), np.nan, np.float32)

    @cached_property
    def scores(self) -> list[RegionScore]:
        return self.scorer.scores(self.grades, self.staining, self.settings.marker)

    @cached_property
    def grades(self) -> Grades:
        """For each row of `table`."""
        return grades(self.graded_values, self.thresholds)

    @cached_property
    def scores_by_area(self) -> list[list[RegionScore]]:
        return [list(scores) for _, scores in groupby(self.scores, lambda score: score.region)]

    @cached_property
    def compartments(self) -> list[parts.CompartmentScore]:
        """For each region, class of the tissue map and type. There are none if the tissue is not mapped."""
        return [each for number in range(len(self.areas)) for each in parts.compartments_of(self, number)]

    @cached_property
    def compositions(self) -> list[parts.Composition]:
        """For each region, its tumour-stroma ratio and tumour cellularity."""
        return [parts.composition_of(self, number) for number in range(len(self.areas))]

    @cached_property
    def bands(self) -> list[parts.BandScore]:
        """For each region, band of distance and type."""
        return [each for number in range(len(self.areas)) for each in parts.bands_of(self, number)]

    @cached_property
    def totals(self) -> "Scoring | None":
        """The scoring in which the regions of each class are one, if any class has several."""
        if not self.class_areas:
            return None
        return replace(self, scorer=self.scorer.of_other(self.class_areas), class_areas=(), colours=())

    def distances(self, to: str | None = None, progress: Progress = SILENT) -> Distances:
        """To a class of the map, `regions:CLASS` or `cells:TYPE`; by default, to that of the settings."""
        return self.places.distances(to or self.settings.distance_to, self.table, progress)

    @cached_property
    def area_numbers(self) -> dict[str, int]:
        return {area.name: number for number, area in enumerate(self.areas)}

    def membrane_shares(self, score: RegionScore) -> MembraneShares | None:
        """Of one of `scores`, if membranes are graded."""
        return membrane_shares(self, score)

    @cached_property
    def dab_area_percents(self) -> list[float | None]:
        """For each area, the share of it that reaches the first threshold, in cells or not."""
        return [
            min(100.0, 100 * colours.dab_mm2(self.stains, self.thresholds[0]) / area.area_mm2)
            if self.has_dab and colours and area.area_mm2 and not area.unsegmented_mm2
            else None
            for area, colours in zip_longest(self.areas, self.colours)
        ]

    @cached_property
    def edits(self) -> list[str]:
        """What the user has changed by hand, of all that these scores rest on."""
        is_edited = {
            "nuclei": self.segmentation.has_corrections(),
            "tissue": self.is_tissue_edited,
            "artefacts": self.are_artefacts_edited,
            "tissue map": bool(self.places.tissue_map and self.places.tissue_map.corrections.classes),
            "cell types": self.table.types is not None and self.table.types.is_taught,
        }
        return [name for name in is_edited if is_edited[name]]

    @property
    def regions_note(self) -> str:
        """Says that only the slide's drawn regions were scored. It is empty if that is not so."""
        names = _some([f"'{name}'" for name in self.drawn_regions])
        return f"Only the regions that are drawn on this slide are scored: {names}." if names else ""

    @property
    def artefacts_note(self) -> str:
        return self.artefacts.note(self.table.mpp)

    @cached_property
    def headlines(self) -> list[RegionScore]:
        """For each area, the score of its tumour cells, or else its total."""
        return [leading(scores) for scores in self.scores_by_area]

    @property
    def hotspot_type(self) -> str:
        return leading(self.scores).type

    def rows_of_hotspot_type(self) -> Labels:
        return self.scorer.rows(None, self.hotspot_type)

    @cached_property
    def hotspots(self) -> list[Hotspot]:
        rows = self.rows_of_hotspot_type()
        rows = rows[self.grades[rows] >= 0]
        size, least = self.settings.hotspot_diameter_um, self.settings.hotspot_min_cells
        return find_hotspots(self.table, None if self.is_released else self.areas, rows, self.grades > 0, size, least)

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of the scores should know."""
        notes = [H_AND_E_TYPES_NOTE] if self.has_dab and self.table.are_types_from_h_and_e else []
        if not self.has_colour:
            notes.append(_GREY_NOTE)
        notes += staining_notes(self)
        if empty := [f"'{area.name}'" for area in self.areas if area.geometry.is_empty]:
            notes.append(f"Nothing is left to score of {_some(empty)}: off the slide, or all left out.")
        if missed := [_sized(area.name, area.unsegmented_mm2) for area in self.areas if area.unsegmented_mm2]:
            notes.append(f"Not segmented, and so not counted: {_some(missed)}.")
        if unmeasured := np.count_nonzero(~self.table.is_measured[self.scorer.rows()]):
            notes.append(f"Nuclei that are counted but not measured yet: {unmeasured:,}.")
        if self.table.types and (untyped := np.count_nonzero(self.table.type_codes[self.scorer.rows()] < 0)):
            notes.append(f"Nuclei that have no type yet, and count only in the total: {untyped:,}.")
        if few := [f"'{each.region}'" for each in self.headlines if each.is_tumour and each.measured < _FEW_CELLS]:
            notes.append(f"The score of {_some(few)} rests on under {_FEW_CELLS} tumour cells.")
        if self.left_out:
            notes.append(f"Left out: {_some([_sized(area.name, area.area_mm2) for area in self.left_out])}.")
        notes += filter_notes(self)
        return notes + [note for note in (self.artefacts_note, self.types_note, self.regions_note) if note]

    def export(self, path: str | os.PathLike[str], on_progress: OnProgress | None = None) -> None:
        """The nuclei with their measurements, types, positivity and regions, as `.csv`, `.geojson` or `.parquet`."""
        self.write_nuclei(Path(path), progress_for(on_progress))

    def nuclei_frame(self) -> "DataFrame":
        """One row a nucleus, with the columns of `<slide>.nuclei.csv`."""
        return self.segmentation.to_dataframe(details_of(self))

    def scores_frame(self, table: str = SCORES) -> "DataFrame":
        """The slide's rows of scores.csv, or of another of the project's tables, such as `bands.csv`."""
        return table_frame(table_rows(self, table, self.slide_name), COLUMNS[table])

    def compartments_frame(self) -> "DataFrame":
        return self.scores_frame(COMPARTMENTS)

    def hotspots_frame(self) -> "DataFrame":
        return self.scores_frame(HOTSPOTS)

    def to_geodataframe(self) -> "GeoDataFrame":
        """`nuclei_frame`, with the outlines in level-0 pixels."""
        return self.segmentation.to_geodataframe(details_of(self))

    def to_anndata(self) -> "AnnData":
        """The cells by their measurements. The other columns of `nuclei_frame` are in `obs`."""
        frame, measures = self.nuclei_frame().fillna({TYPE: UNTYPED}), [each.name for each in self.measures]
        colours = {TYPE: self.type_colours, GRADE: dict(zip(GRADE_NAMES, GRADE_COLOURS, strict=True))}
        colours[COMPARTMENT] = self.places.tissue_map.colours if self.places.tissue_map else {}
        return objects_matrix(frame, measures, self.table.mpp, self.opened_slide(), colours)

    def opened_slide(self) -> Slide | None:
        with suppress(PlutoError):
            return self.slide_store.slide
        return None

    def write_nuclei(self, path: Path, progress: Progress = SILENT) -> None:
        self.segmentation.export(path, partial(progress.stage, _EXPORTING), details_of(self))

    def write_scores(self, path: str | os.PathLike[str], table: str = SCORES) -> None:
        """Write `scores_frame` as CSV."""
        rows = table_rows(self, table, self.slide_name)
        write_table(Path(path), [COLUMNS[table], *rows])

    def score_rows(self, slide: str) -> list[Row]:
        cut = {area.name: area.artefact_mm2 and round(area.artefact_mm2, 6) for area in self.areas}
        made_of = {each.region: each for each in self.compositions}

        def row(score: RegionScore) -> Row:
            brown = self.dab_area_percents[self.area_numbers[score.region]]
            composition = composition_cells(made_of[score.region], score.type)
            more = cut[score.region], *composition, *stain_cells(brown, self.membrane_shares(score))
            return [*score_row(slide, score), *more, *self._made_with]

        return [*map(row, self.scores)]

    def hotspot_rows(self, slide: str) -> list[Row]:
        kind, spots = self.hotspot_type, enumerate(self.hotspots, start=1)
        return [hotspot_row(slide, rank, kind, spot, self.settings) + self._made_with for rank, spot in spots]

    @cached_property
    def _made_with(self) -> Row:
        thresholds = (least if self.staining else None for least in self.thresholds)
        head, quality = (self.manifest.head_name, self.manifest.quality) if self.manifest else (None, None)
        types_head = self.table.types.head if self.table.types else None
        map_head = self.places.tissue_map.record.head_name if self.places.tissue_map else None
        return [
            *thresholds,
            types_head,
            self.table.mpp,
            head,
            quality,
            map_head,
            filter_words(self) or None,
            self.staining or ("unclear" if self.has_dab else None),
            self.settings.marker or None,
            self.table.cell_expansion_um,
            1 if self.edits else 0,
        ]


def _sized(name: str, mm2: float) -> str:
    return f"'{name}' ({mm2:.3g} mm²)"


def _some(items: list[str], between: str = ", ") -> str:
    return between.join(items[:3]) + (f" and {len(items) - 3:,} more" if items[3:] else "")
