"""What a figure shows: results, or words for those that a project has stored. No model is run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.analysis.explore.maps import colour_map
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.arrays import Labels
from napari_pluto.colours import class_colours
from napari_pluto.errors import PlutoError
from napari_pluto.figures.canvas import Drawing
from napari_pluto.figures.classification import classification_shading
from napari_pluto.figures.legend import Note, Swatches
from napari_pluto.figures.maps import Shading, map_shading, tile_shading
from napari_pluto.figures.scales import opaque
from napari_pluto.figures.shapes import (
    GRADE_KEY,
    NucleiByCode,
    ObjectsByClass,
    Outline,
    hotspot_outline,
    region_outline,
)
from napari_pluto.kinds import NUCLEI, OBJECT_KINDS
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.stored_exports import stored_analyses
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.embeddings.classifications import Classification
from napari_pluto.storage.embeddings.embeddings import Embeddings
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.storage.plottable import Plottable
from napari_pluto.storage.segmentation.segmentation import Segmentation
from napari_pluto.wording import option

TYPES, GRADES, REGIONS, HOTSPOTS, NOTHING = "types", "grades", "regions", "hotspots", "none"
Shown: TypeAlias = Plottable | NamedRegion
Choice: TypeAlias = tuple[Shown, str | None]
"""A result, and what to colour it by."""


def drawings_of(choices: Sequence[Choice], opacity: float, progress: Progress) -> list[Drawing]:
    """Maps go under outlines, and regions on top."""
    drawings = [each for result, by in choices for each in _drawings(result, by, opacity, progress)]
    unique = [each for at, each in enumerate(drawings) if not (isinstance(each, Outline) and each in drawings[:at])]
    return sorted(unique, key=lambda each: isinstance(each, Outline) - isinstance(each, Shading))


def _drawings(result: Shown, by: str | None, opacity: float, progress: Progress) -> Iterator[Drawing]:
    match result:
        case Scoring() if by == HOTSPOTS:
            yield from (hotspot_outline(spot.geometry, rank) for rank, spot in enumerate(result.hotspots, start=1))
        case Scoring():
            yield _scored_nuclei(result, by)
        case TissueMap():
            yield map_shading(result, by, opacity)
        case Classification():
            yield classification_shading(result, by, opacity)
        case _ if by is not None:
            raise PlutoError(f"This result cannot be coloured by '{by}'. Leave that out.")
        case Segmentation():
            yield ObjectsByClass(result)
        case Embeddings() if len(result):
            colours, note = colour_map(FeatureCache(result), progress), Note("Tiles that look alike get like colours.")
            yield tile_shading(result.tiles.raster(), opaque(colours), [note], opacity)
        case NamedRegion():
            yield region_outline(result)
        case _ if not isinstance(result, Embeddings):
            raise PlutoError(f"A {type(result).__name__} cannot be drawn. Give {option('show')} words or results.")


def _scored_nuclei(scoring: Scoring, by: str | None) -> Drawing:
    table = scoring.table
    if by not in (None, TYPES, GRADES):
        raise PlutoError(f"Nuclei cannot be coloured by '{by}'. Give {TYPES}, {GRADES} or {HOTSPOTS}.")
    if by == GRADES and not scoring.has_dab:
        raise PlutoError(f"{scoring.slide_name} was scored without DAB, so its nuclei have no grades. Show {TYPES}.")
    if by == TYPES and not table.type_names:
        raise PlutoError(f"The nuclei of {scoring.slide_name} have no types. Score it with a cell-types head.")
    codes: Labels
    if scoring.staining and by != TYPES:
        codes, key = scoring.grades, GRADE_KEY
    elif table.type_names:
        codes, key = table.type_codes, Swatches("Nuclei", class_colours(table.type_names, scoring.type_colours))
    else:
        return ObjectsByClass(scoring.segmentation)
    counted, rows = np.full(len(table), -1, np.int16), scoring.scorer.rows()
    counted[rows] = codes[rows]
    colours = np.array([*key.colours.values()], np.uint8)
    cells = table.cell_expansion_um if scoring.shows_cells else None
    return NucleiByCode(scoring.segmentation, table, counted, colours, [key], expansion_um=cells)


@dataclass(frozen=True)
class StoredResults:
    """A slide's results by name. Each is read only if it is asked for."""

    store: SlideStore
    progress: Progress

    def usual(self) -> list[Choice]:
        """The outlines, or else the latest map; and the regions."""
        outlines = [choice for kind in OBJECT_KINDS for choice in self._objects(kind)]
        return [*(outlines or [(each, None) for each in self._maps.values()][:1]), *self._regions()]

    def named(self, word: str) -> list[Choice]:
        name, _, by = word.partition(":")
        maps = {} if word in self._words else {head.casefold(): each for head, each in self._maps.items()}
        if (result := maps.get(name.strip().casefold())) is not None:
            return [(result, by.strip() or None)]
        if found := self._outlines(word.casefold()):
            return found
        offered = [*filter(self._outlines, self._words), *self._maps, NOTHING]
        raise PlutoError(
            f"{self.store.name} has no stored '{word}' in {self.store.project.title}. "
            f"Give {option('show')} some of: {', '.join(offered)}."
        )

    @property
    def _words(self) -> tuple[str, ...]:
        return *OBJECT_KINDS, TYPES, GRADES, HOTSPOTS, REGIONS

    def _outlines(self, word: str) -> list[Choice]:
        if word in OBJECT_KINDS:
            return self._objects(word)
        if word == REGIONS:
            return self._regions()
        if word == TYPES and self._scoring is None:
            return [(each, by) for each, by in self._objects(NUCLEI.name) if getattr(each, "types", None)]
        if word not in self._words or (scoring := self._scoring) is None:
            return []
        return [(scoring, word)] if (scoring.table.type_names if word == TYPES else scoring.has_dab) else []

    def _regions(self) -> list[Choice]:
        return [(region, None) for region in Score.in_force(self.store).regions_for(self.store)]

    def _objects(self, kind: str) -> list[Choice]:
        if kind == NUCLEI.name and self._scoring is not None:
            return [(self._scoring, None)]
        stored = (each.stored(self.store, self.progress) for each in self._analyses if isinstance(each, Segment))
        if (found := next((each for each in stored if each is not None and each.kind == kind), None)) is not None:
            return [(found, None)]
        own = Segmentation(None, corrections=self.store.corrections(kind))
        return [(own, None)] if len(own) else []

    @cached_property
    def _analyses(self) -> Sequence[object]:
        """The latest first."""
        return [analysis for analysis, _ in stored_analyses(self.store)][::-1] if self.store.mpp else []

    @cached_property
    def _scoring(self) -> Scoring | None:
        stored = (each.stored(self.store, self.progress) for each in self._analyses if isinstance(each, Score))
        return next(filter(None, stored), None)

    @cached_property
    def _maps(self) -> dict[str, TissueMap | Classification]:
        """By the name of the head."""
        maps: dict[str, TissueMap | Classification] = {}
        for analysis in self._analyses:
            if isinstance(analysis, MapTissue | Classify) and (found := analysis.stored(self.store, self.progress)):
                maps.setdefault(found.record.head_name if isinstance(found, TissueMap) else found.head_name, found)
        return maps
