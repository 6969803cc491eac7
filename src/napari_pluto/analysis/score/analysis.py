"""Scoring a slide: segmenting, measuring and typing what is not stored, and then counting."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import shapely
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from napari_pluto.analysis.artefacts.finding import detect_artefacts, leaves_artefacts_out
from napari_pluto.analysis.cell_types.heads import choose_types_head
from napari_pluto.analysis.cell_types.predict import slide_types
from napari_pluto.analysis.cell_types.stored import stored_slide_types, types_inputs
from napari_pluto.analysis.contract import Analysis, Export
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.options import TRANSIENT, HeadFile, Shape
from napari_pluto.analysis.score.advice import advice_on
from napari_pluto.analysis.score.areas import is_left_out, without_holes
from napari_pluto.analysis.score.measure import around_few, measure_nuclei
from napari_pluto.analysis.score.one_pass import STRIP, OnePass, pixels_kept, with_neighbours
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.score.spatial.mapping import mapping_around
from napari_pluto.analysis.score.spatial.tables import table_rows
from napari_pluto.analysis.score.stored import area_to_segment, scoring_of
from napari_pluto.analysis.score.tables import COLUMNS, HOTSPOTS, SCORES
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.analysis.stains.estimate import is_estimate_older, renew_estimate, slide_has_dab, stains_for
from napari_pluto.analysis.stains.fit import FIT_VERSION
from napari_pluto.analysis.tissue.finding import tissue_inputs
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import SUFFIX
from napari_pluto.models.cell_types.head import read_types_card
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.maps.card import read_map_card
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.receipts import Table, read_receipts
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.placement import require_on_slide
from napari_pluto.storage.annotations.regions import merge_regions, read_named_regions
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.corrections.pending_edit import FIRST_OWN_ID
from napari_pluto.storage.nuclei.cell_types import last_classifier
from napari_pluto.storage.nuclei.columns import ObjectFeatures, Source
from napari_pluto.storage.nuclei.score_settings import ScoreSettings
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.stored_cells import cells_folder
from napari_pluto.storage.nuclei.table import MEASUREMENTS_FOLDER, CellTypePredictions, NucleusLoader, NucleusTable
from napari_pluto.storage.nuclei.whole_cells import USUAL_EXPANSION_UM
from napari_pluto.storage.objects.store import open_store, stores_of
from napari_pluto.storage.segmentation.export import FORMATS
from napari_pluto.storage.segmentation.segmentation import Segmentation

REPORT = "html"
_RANK_OF_REGIONS, _RANK_OF_TISSUE = 2, 4


class GivenRegion(BaseModel):
    """A `NamedRegion` as an option."""

    model_config = ConfigDict(frozen=True, from_attributes=True)

    geometry: Shape
    name: str = ""
    class_name: str = ""


class ExistingNuclei(BaseModel):
    """Nuclei that the viewer shows, to be measured and typed without segmenting any more."""

    model_config = ConfigDict(frozen=True)

    outlines: str = Field("", pattern=r"^\w*$")
    """The name of their folder within the slide's. It is empty if the user has drawn or imported them all."""
    region: Shape | None = None


class Score(Analysis[Scoring]):
    name: ClassVar[str] = "score"
    all_formats: ClassVar[tuple[str, ...]] = (*FORMATS, REPORT)

    formats: tuple[str, ...] = ("geojson", "csv")
    head: HeadFile | None = None
    types: Annotated[Literal["none"] | HeadFile, Field(union_mode="left_to_right")] | None = None
    map: Annotated[Literal["none"] | HeadFile, Field(union_mode="left_to_right")] | None = None
    """The head that maps the tissue."""
    regions: tuple[GivenRegion, ...] | Path | None = None
    """A path is an annotation file, or a folder with one for each slide."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Fields of `ScoreSettings` that override the slide's own."""
    stains: dict[str, JsonValue] = Field(default_factory=dict)
    """Fields of `Stains` that override the slide's own."""
    quality: str | None = None
    is_corrected: bool = True
    """If False, the slide's corrections, tissue edit, drawn regions, taught types and score settings are left out."""
    keeps_artefacts: bool | None = None
    """Whether ink, folds and blur are scored too."""
    shows_name: bool = True
    """Whether the report names the slide."""
    start: Annotated[tuple[float, float] | None, TRANSIENT] = None
    """Segmenting goes outwards from this point."""
    existing: Annotated[ExistingNuclei | None, TRANSIENT] = None

    @property
    def columns(self) -> tuple[str, ...]:
        return "regions", "nuclei", "positive_percent"

    @property
    def table_names(self) -> tuple[str, ...]:
        return tuple(COLUMNS)

    @property
    def is_remembered(self) -> bool:
        return self.existing is None

    @classmethod
    def in_force(cls, store: SlideStore) -> Self:
        """With the options that the slide was last scored with."""
        remembered = store.last_options(cls.name)
        return cls.from_remembered(remembered[-1], store.project) if remembered else cls()

    @classmethod
    def found_in(cls, store: SlideStore) -> list[Self]:
        for outlines in stores_of(store.folder):
            if ObjectFeatures(outlines, MEASUREMENTS_FOLDER).exists():
                made, last = outlines.manifest, last_classifier(outlines)
                types = _named_head(store, last.head) if last else "none"
                return [cls(head=_named_head(store, made.head_name), quality=made.quality, types=types)]
        return []

    def for_slide(self, slide: Slide) -> Self:
        if not isinstance(path := self.regions, Path):
            require_on_slide(
                [merge_regions([each.geometry]) for each in self._given_regions() if not is_left_out(each)], slide
            )
            return self
        return self.model_copy(
            update={"regions": tuple(map(GivenRegion.model_validate, read_named_regions(path, slide)))}
        )

    def check(self, slide: Slide) -> None:
        self.check_heads()
        if self.existing is None:
            self._segment(area_to_segment(slide, self.for_slide(slide)._given_regions())).check(slide)

    def check_heads(self) -> None:
        if self.head and self.existing is None and (kind := read_card(self.head).kind) != "nuclei":
            raise PlutoError(f"{self.head.stem} finds {kind}, and scores are of nuclei. Give a nuclei head.")
        if isinstance(self.types, Path):
            read_types_card(self.types)
        if isinstance(self.map, Path):
            read_map_card(self.map)

    def prepare(self) -> None:
        self._segment().prepare()
        if mapping := self._mapping():
            mapping.prepare()

    def warm_up(self) -> None:
        self._segment().warm_up()

    def regions_for(self, store: SlideStore) -> list[NamedRegion]:
        if self.regions is None:
            return store.corrections().regions() if self.is_corrected else []
        return (self.for_slide(store.slide) if isinstance(self.regions, Path) else self)._given_regions()

    def settings_for(self, store: SlideStore, progress: Progress = SILENT) -> ScoreSettings:
        settings = self._overridden_settings(store)
        if not self.stains:
            return settings
        stains = Stains.model_validate(dict(stains_for(store, settings, progress)) | self.stains)
        return settings.model_copy(update={"stains": stains})

    def types_head(self, store: SlideStore, progress: Progress = SILENT) -> Path | None:
        """Its file need not exist, since stored types open without it."""
        return self._types_choice(store, progress)[0]

    def inputs(self, store: SlideStore) -> Mapping[str, str]:
        regions, types = self.regions_for(store), self.types_head(store)
        shapes = [(each.geometry.wkb_hex, each.name, each.class_name, bool(each.id)) for each in regions]
        options = [shapes, self.settings, self.stains, self.shows_name, self.is_corrected, COLUMNS]
        mapped = mapping.inputs(store) if (mapping := self._mapping()) else {}
        return {
            **self._segment(area_to_segment(store, regions)).inputs(store),
            **tissue_inputs(store, is_corrected=self.is_corrected),
            **(types_inputs(store, types, self.is_corrected) if types else {}),
            **{name: version for name, version in mapped.items() if name.startswith("map ")},
            f"score {hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()}": "",
            "score settings": self._own_settings(store).model_dump_json(),
            "stain estimate": str(FIT_VERSION),
        }

    def run(self, store: SlideStore, progress: Progress) -> Scoring:
        if self.existing:
            outlines = open_store(store.folder / self.existing.outlines) if self.existing.outlines else None
            found = Segmentation(outlines, self.existing.region, store.corrections(), self.is_corrected)
            if leaves_artefacts_out(store, self.keeps_artefacts, self.is_corrected):
                detect_artefacts(store, found.extent(), progress)
            _estimate_stains(store, found, progress)
            return self._load(store, found, self._fill_in(store, found, progress), progress)
        with pixels_kept(store):
            area = area_to_segment(store, regions := self.regions_for(store))
            plan, found = (segment := self._segment(area)).plan(store, progress)
            _estimate_stains(store, found := _without_holes(found, regions), progress)
            if (expansion_um := self._expansion_um(store, found.source, progress)) and area is not None:
                segment = self._segment(with_neighbours(store, area, expansion_um, self.is_corrected))
                plan, _ = segment.plan(store, progress)
            mapping = (own := self._mapping()) and mapping_around(own, store, area, progress)
            along = OnePass(
                store, found, self.types_head(store, progress), expansion_um, mapping, self.device, progress
            )
            segment.complete(store, plan, progress, along.tiles, STRIP)
            types = self._fill_in(store, found, progress)
            if mapping:
                mapping.run(store, progress)
        return self._load(store, found, types, progress)

    def stored(self, store: SlideStore, progress: Progress) -> Scoring | None:
        regions = self.regions_for(store)
        found = self._segment(area_to_segment(store, regions)).stored(store, progress)
        if found is None or not ObjectFeatures(found.source, MEASUREMENTS_FOLDER).exists():
            return None
        found = _without_holes(found, regions)
        # If the slide's file is away, or the project is read-only, a note counts the nuclei that are not measured.
        with suppress(PlutoError, OSError):
            self._measure(store, found, progress)
        head = self.types_head(store, progress)
        types = stored_slide_types(store, found.source, head, progress, self.is_corrected) if head else None
        receipt = read_receipts(store.project.data, store.entry).receipts.get(self.key)
        return replace(
            self._load(store, found, types, progress), is_released=bool(receipt and "released" in receipt.inputs)
        )

    def is_whole(self, scoring: Scoring, store: SlideStore, progress: Progress) -> bool:
        """Whether what is stored leaves a run nothing to find, measure, type or map."""
        rows, table = scoring.scorer.rows(), scoring.table
        is_typed = not self.types_head(store, progress) or (table.types and (table.type_codes[rows] >= 0).all())
        is_mapped = self._mapping() is None or scoring.places.tissue_map is not None
        is_segmented = not any(area.unsegmented_mm2 for area in scoring.areas)
        return bool(is_segmented and table.is_measured[rows].all() and is_typed and is_mapped)

    def table_of(
        self, store: SlideStore, loader: NucleusLoader, types: CellTypePredictions | None, progress: Progress
    ) -> NucleusTable:
        """A few nuclei that were drawn, and cells whose neighbours have changed, are measured first."""
        table = loader.load(types, progress, expansion_um := self._expansion_um(store, loader.source, progress))
        is_new = ~table.is_measured & (table.id >= FIRST_OWN_ID)
        is_stale = table.is_measured & ~table.has_cell & bool(expansion_um)
        if few := around_few(table, is_new | is_stale) or around_few(table, is_new):
            with suppress(PlutoError, OSError):  # A note counts those that cannot be measured.
                measure_nuclei(store, loader.source, few, progress, expansion_um)
                return loader.load(types, progress, expansion_um)
        return table

    def count(
        self, store: SlideStore, found: Segmentation, table: NucleusTable, progress: Progress = SILENT
    ) -> Scoring:
        """The scores of nuclei that are loaded already."""
        regions, settings = self.regions_for(store), self.settings_for(store, progress)
        tissue_map = mapping.stored(store, progress) if (mapping := self._mapping()) else None
        scoring = scoring_of(store, found, regions, settings, table, progress, self.keeps_artefacts, tissue_map)
        return replace(scoring, types_note=self._types_choice(store, progress)[1])

    def summary(self, result: Scoring) -> Mapping[str, int | float]:
        grades = result.grades[result.scorer.rows()]
        counts = {"regions": len(result.areas), "nuclei": len(grades)}
        measured = grades[grades >= 0]
        return {**counts, "positive_percent": float(100 * (measured > 0).mean())} if len(measured) else counts

    def exports(self, result: Scoring, progress: Progress) -> Mapping[str, Export]:
        """Whoever asks for files does not see `result.notes`, so they are given as warnings here."""
        for note in (*result.notes, *result.advice):
            progress.warn(note)
        head = self._segment().export_name
        rank, variant = (_RANK_OF_TISSUE, "tissue") if result.is_whole_tissue else (_RANK_OF_REGIONS, "regions")
        write = partial(result.write_nuclei, progress=progress)
        return {
            each: Export("report.html", partial(self._write_report, result, progress))
            if each == REPORT
            else Export(f"{head}.{each}", write, rank, f"{head}.{variant}.{each}")
            for each in self.formats
        }

    def tables(self, result: Scoring, label: str) -> Sequence[Table]:
        return [
            Table(name=name, columns=columns, rows=[dict(zip(columns, row, strict=True)) for row in rows])
            for name, columns in COLUMNS.items()
            if (rows := table_rows(result, name, label)) or name in (SCORES, HOTSPOTS)
        ]

    def _mapping(self) -> MapTissue | None:
        if self.map == "none":
            return None
        return MapTissue(head=self.map, is_corrected=self.is_corrected, start=self.start, device=self.device)

    def _segment(self, area: shapely.Geometry | None = None) -> Segment:
        shared = "head", "quality", "is_corrected", "keeps_artefacts", "start", "device"
        return Segment(region=area, **{name: getattr(self, name) for name in shared})

    def _expansion_um(self, store: SlideStore, source: Source, progress: Progress) -> float | None:
        """H&E has no whole cells unless they are asked for. Nor has a slide that an earlier release scored."""
        settings = self._overridden_settings(store)
        if settings.cell_expansion_um or not stains_for(store, settings, progress).dab:
            return settings.cell_expansion_um
        if settings.staining == "auto" and "staining" not in self.settings and is_estimate_older(store):
            return USUAL_EXPANSION_UM if ObjectFeatures(source, cells_folder(USUAL_EXPANSION_UM)).exists() else None
        return USUAL_EXPANSION_UM

    def _measure(self, store: SlideStore, found: Segmentation, progress: Progress) -> None:
        measure_nuclei(store, found.source, found.region, progress, self._expansion_um(store, found.source, progress))

    def _fill_in(self, store: SlideStore, found: Segmentation, progress: Progress) -> CellTypePredictions | None:
        """Measure and type the nuclei that are not yet."""

        def segment_area(area: shapely.Geometry) -> None:
            self._segment(area).run(store, progress)
            self._measure(store, found, progress)  # A tile that is redone may have new outlines.

        self._measure(store, found, progress)
        if (head := self.types_head(store, progress)) is None:
            return None
        return slide_types(
            store,
            found.source,
            head,
            found.region,
            progress,
            device=self.device,
            is_taught=self.is_corrected,
            segment_area=None if self.existing else segment_area,
        )

    def _given_regions(self) -> list[NamedRegion]:
        given = self.regions if isinstance(self.regions, tuple) else ()
        return [NamedRegion(each.geometry, each.name, each.class_name) for each in given]

    def _own_settings(self, store: SlideStore) -> ScoreSettings:
        return store.score_settings(with_own=self.is_corrected)

    def _overridden_settings(self, store: SlideStore) -> ScoreSettings:
        return ScoreSettings.model_validate(dict(self._own_settings(store)) | self.settings)

    def _types_choice(self, store: SlideStore, progress: Progress) -> tuple[Path | None, str]:
        if self.types is None:
            return choose_types_head(store, self._overridden_settings(store).has_dab, progress)
        return None if self.types == "none" else self.types, ""

    def _load(
        self, store: SlideStore, found: Segmentation, types: CellTypePredictions | None, progress: Progress
    ) -> Scoring:
        scoring = self.count(store, found, self.table_of(store, NucleusLoader(found.source), types, progress), progress)
        return replace(scoring, advice=list(advice_on(scoring, store, self.is_corrected, self.regions is None)))

    def _write_report(self, scoring: Scoring, progress: Progress, path: Path) -> None:
        from napari_pluto.analysis.score.report.page import save_report  # It is slow to import.

        save_report(scoring.slide_store.slide, scoring, path, self.shows_name, progress)


def save_settings(store: SlideStore, settings: ScoreSettings) -> None:
    """Make these the slide's own, in place of any that its last run was given."""
    store.choose_score_settings(settings)
    store.forget_options(Score.name, "settings", "stains")


def _estimate_stains(store: SlideStore, found: Segmentation, progress: Progress) -> None:
    if not ObjectFeatures(found.source, MEASUREMENTS_FOLDER).exists():
        renew_estimate(store, progress)
    slide_has_dab(store, progress)  # The estimate is cached, so that counting again needs no pixels.


def _without_holes(found: Segmentation, regions: Sequence[NamedRegion]) -> Segmentation:
    return found if found.region is None else replace(found, region=without_holes(found.region, regions))


def _named_head(store: SlideStore, name: str) -> Path:
    """A head that is gone is still known by its name."""
    with suppress(PlutoError):
        return store.project.find_head(name)
    return store.project.heads.folder / "missing" / f"{name}{SUFFIX}"
