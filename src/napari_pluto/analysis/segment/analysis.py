"""The segment analysis, which Python, the shell and the viewer all run."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import shapely
from pydantic import field_validator

from napari_pluto.analysis.artefacts.finding import (
    artefact_inputs,
    artefacts_to_leave_out,
    detect_artefacts,
    leaves_artefacts_out,
)
from napari_pluto.analysis.cell_types.predict import slide_types
from napari_pluto.analysis.cell_types.stored import stored_slide_types, types_inputs
from napari_pluto.analysis.contract import Analysis, Export, run_analysis
from napari_pluto.analysis.options import TRANSIENT, HeadFile, Shape
from napari_pluto.analysis.regions import RegionOption, read_region, region_shape
from napari_pluto.analysis.segment.lookup import find_store, has_earlier_version, usable_stores
from napari_pluto.analysis.segment.plan import (
    SegmentationPlan,
    grid_for,
    missing_tiles,
    plan_segmentation,
    sole_writer,
    tissue_region,
)
from napari_pluto.analysis.segment.tiles import (
    SegmentTiles,
    first_glimpse,
    segment_planned_tiles,
    segment_tile,
    warm_segmenter,
)
from napari_pluto.analysis.tissue.finding import erased_tissue, find_tissue, saved_correction, tissue_inputs
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.kinds import NUCLEI, OBJECT_KINDS
from napari_pluto.models.backbone.starting_weights import find_backbone_file
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX, existing_head, file_digest, find_head, head_kind
from napari_pluto.models.cell_types.head import KIND as CELL_TYPES
from napari_pluto.models.cell_types.head import read_types_card
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.runtime.quality import BALANCED, Quality, find_quality
from napari_pluto.progress import SILENT, OnProgress, Progress, progress_for
from napari_pluto.project.project import Out, Project, store_for
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.opening import array_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.objects.store import ObjectStore
from napari_pluto.storage.segmentation.export import FORMATS
from napari_pluto.storage.segmentation.gland_measures import NucleusCounter, fullest_nuclei
from napari_pluto.storage.segmentation.segmentation import Segmentation
from napari_pluto.wording import option

SEGMENTING = "Segmenting"
_STRIP = 3
"""Tiles across. A level keeps one row of such a strip decoded."""
Head = str | os.PathLike[str]
"""A head's name or file."""


class Segment(Analysis[Segmentation]):
    name: ClassVar[str] = "segment"
    all_formats: ClassVar[tuple[str, ...]] = FORMATS

    formats: tuple[str, ...] = ("geojson", "csv")
    head: HeadFile | None = None
    """If None, it is the slide's nuclei head."""
    types: HeadFile | None = None
    """A cell-types head, whose answers become the classes of the nuclei."""
    region: RegionOption = None
    """Only the objects whose centres are in it are kept."""
    tissue_only: bool = True
    keeps_artefacts: bool | None = None
    """Whether ink, folds and blur are segmented too."""
    quality: str | None = None
    is_corrected: bool = True
    """If False, the user's corrections, tissue edit and taught types are left out."""
    view: Annotated[Shape | None, TRANSIENT] = None
    """With no region, the whole tiles under this area are segmented in place of the tissue."""
    start: Annotated[tuple[float, float] | None, TRANSIENT] = None
    """Tiles are done outwards from this point, and the objects next to it are stored first."""

    @field_validator("quality")
    @classmethod
    def _known_quality(cls, quality: str | None) -> str | None:
        return None if quality is None else find_quality(quality).name

    @classmethod
    def with_heads(cls, project: Project, head: Head | None, types: Head | None, **options: Any) -> Self:
        """Find the heads by name or by file. A cell-types `head` types the nuclei of the slide's own head."""
        heads = {name: project.find_head(each) for name, each in (("head", head), ("types", types)) if each is not None}
        if "head" in heads and types is None and head_kind(heads["head"]) == CELL_TYPES:
            heads = {"types": heads["head"]}
        kind = read_card(heads["head"]).kind if "head" in heads else NUCLEI.name
        if "types" in heads:
            if kind != NUCLEI.name:
                stem = heads["head"].stem
                raise PlutoError(f"{stem} finds {kind}, and only nuclei have cell types. Give a nuclei head.")
            read_types_card(heads["types"])
        return cls(**heads, **options)

    @classmethod
    def found_in(cls, store: SlideStore) -> list[Self]:
        """One for each head's name. It gives all that is stored, but keeps to the tissue if the user edited that."""
        found: dict[str, Self] = {}
        for made in (each.manifest for each in usable_stores(store)):
            head = SHIPPED_DIR / f"{made.head_name}{SUFFIX}"
            if not head.exists():
                head = store.project.heads.file(f"{made.head_sha256[:12]}/{head.name}")
            analysis = cls(head=head, quality=made.quality, tissue_only=saved_correction(store) is not None)
            found.setdefault(made.head_name, analysis)
        return list(found.values())

    @property
    def export_name(self) -> str:
        """It comes between the slide's stem and the format in the names of its files."""
        return head.stem if (head := self.types or self.head) else NUCLEI.name

    @property
    def subject(self) -> str:
        return f"{self.name} {self.export_name}"

    @property
    def area(self) -> str:
        return "regions" if self.region is not None else "" if self.tissue_only else "all-area"

    @property
    def columns(self) -> tuple[str, ...]:
        return read_card(self.head).kind if self.head and self.head.is_file() else NUCLEI.name, "tissue_mm2"

    @property
    def is_remembered(self) -> bool:
        """A view, or a region that is segmented from a point in the viewer, only adds to the slide's result."""
        return self.view is None and (self.region is None or self.start is None)

    def head_for(self, store: SlideStore) -> Path:
        """Its file may be missing, which matters only when tiles are left to segment."""
        return self.head or store.head(NUCLEI.name) or find_head(NUCLEI.name)

    def quality_for(self, store: SlideStore) -> Quality:
        return find_quality(self.quality or store.settings.quality or BALANCED.name)

    def for_slide(self, slide: Slide) -> Self:
        return self if self.region is None else self.model_copy(update={"region": read_region(self.region, slide)})

    def check(self, slide: Slide) -> None:
        grid_for(slide, read_card(existing_head(self.head or find_head(NUCLEI.name))))
        whole = shapely.box(*whole_box(slide))
        if isinstance(self.region, shapely.Geometry) and (self.region.disjoint(whole) or self.region.touches(whole)):
            raise PlutoError(f"The region lies outside {slide.path.name}. Give it in the slide's level-0 pixels.")

    def prepare(self) -> None:
        find_backbone_file()

    def warm_up(self) -> None:
        quality = find_quality(self.quality or BALANCED.name)
        segmenter = warm_segmenter(self.head or find_head(NUCLEI.name), self.device, quality=quality)
        # A network's first call is slow, so it is made on noise before the user's click.
        noise = np.random.default_rng(0).integers(0, 255, (288, 288, 3), np.uint8)
        slide = array_slide(noise, segmenter.card.mpp, "noise")
        segment_tile(slide, grid_for(slide, segmenter.card), (0, 0), segmenter)

    def inputs(self, store: SlideStore) -> Mapping[str, str]:
        head, quality = existing_head(self.head_for(store)), self.quality_for(store).name
        kind, digest = read_card(head).kind, file_digest(head)
        inputs = {f"head {head.stem}": digest, f"quality {quality}": ""}
        if (region := self._given_region(store)) is not None:
            inputs[f"region {hashlib.sha256(shapely.normalize(region).wkb).hexdigest()}"] = ""
        elif self.tissue_only:
            inputs |= tissue_inputs(store, is_corrected=self.is_corrected)
        else:
            inputs["all the area"] = ""
        inputs |= artefact_inputs(store, self.keeps_artefacts, self.is_corrected)
        if self.is_corrected:
            inputs[f"{kind} corrections"] = str(store.corrections(kind).revision())
        else:
            inputs["no corrections"] = ""
        if self.types:
            inputs |= types_inputs(store, self.types, self.is_corrected)
        if OBJECT_KINDS[kind].is_large:
            nuclei = fullest_nuclei(store.folder, store.require_mpp())
            inputs["nuclei corrections"] = str(store.corrections().revision())
            inputs[f"nuclei in {kind}"] = NucleusCounter(nuclei).version() if nuclei else ""
        objects = find_store(store, head, quality)
        if objects and (objects.manifest.head_sha256, objects.manifest.quality) == (digest, quality):
            area = self._result(store, objects, self._area(store, kind, SILENT)).region
            return inputs | {"missing tiles": str(len(missing_tiles(objects, area)))}
        return inputs | {"missing tiles": "all"}

    def plan(self, store: SlideStore, progress: Progress) -> tuple[SegmentationPlan, Segmentation]:
        """What is left to do, and the result, which has its objects once that is complete."""
        head, quality = existing_head(self.head_for(store)), self.quality_for(store)
        plan = plan_segmentation(
            store,
            head,
            self._given_region(store),
            view=self.view,
            start=self.start,
            quality=quality,
            tissue_only=self.tissue_only,
            is_corrected=self.is_corrected,
            progress=progress,
        )
        if plan.region is not None and plan.region.is_empty:
            progress.warn(f"No tissue was found in {store.name}. If it has some, paint it in the viewer.")
        if plan.tiles and head.parent == SHIPPED_DIR and has_earlier_version(store, head):
            progress.warn(
                f"{store.name} was segmented by an earlier version of the head '{head.stem}'. "
                "The new version's results replace those, and your corrections stay."
            )
        if leaves_artefacts_out(store, self.keeps_artefacts, self.is_corrected):
            detect_artefacts(store, plan.grid.bounds(self.view) if plan.region is None else plan.region, progress)
        found = self._result(store, plan.store, plan.region)
        return plan.within(found.region) if found.artefacts_note else plan, found

    def run(self, store: SlideStore, progress: Progress) -> Segmentation:
        plan, found = self.plan(store, progress)
        self.complete(store, plan, progress)
        if not self.types:
            return found

        def segment_area(area: shapely.Geometry) -> None:
            quality = self.quality_for(store).name
            Segment(head=plan.head, region=area, keeps_artefacts=True, quality=quality, device=self.device).run(
                store, progress
            )

        types = slide_types(
            store,
            found.source,
            self.types,
            plan.region,
            progress,
            device=self.device,
            is_taught=self.is_corrected,
            segment_area=segment_area,
        )
        return replace(found, types=types)

    def stored(self, store: SlideStore, progress: Progress) -> Segmentation | None:
        objects = find_store(store, self.head_for(store), self.quality_for(store).name)
        if objects is None or self.quality not in (None, objects.manifest.quality or BALANCED.name):
            return None
        found = self._result(store, objects, self._area(store, objects.manifest.kind, progress))
        if not self.types:
            return found
        types = stored_slide_types(store, found.source, self.types, progress, self.is_corrected)
        return None if types is None else replace(found, types=types)

    def summary(self, result: Segmentation) -> Mapping[str, int | float]:
        return {result.kind: len(result)} | ({} if result.tissue_mm2 is None else {"tissue_mm2": result.tissue_mm2})

    def exports(self, result: Segmentation, progress: Progress) -> Mapping[str, Export]:
        _warn_of_artefacts(result, progress)
        if result.has_corrections():
            progress.warn(f"Your corrections are applied. {option('no_corrections')} leaves them out.")
        if result.store and result.region is not None and missing_tiles(result.store, result.region):
            progress.warn(f"Only part of {result.store.manifest.slide_name} is segmented, so objects are missing.")
        rank, variant = {"regions": 1, "": 3, "all-area": 5}[self.area], self.area or "tissue"
        write, name = partial(result.export, on_progress=partial(progress.stage, "Exporting")), self.export_name
        return {form: Export(f"{name}.{form}", write, rank, f"{name}.{variant}.{form}") for form in self.formats}

    @property
    def _is_for_tissue(self) -> bool:
        return self.tissue_only and self.region is None and self.view is None

    def _given_region(self, store: SlideStore) -> shapely.Geometry | None:
        def tissue() -> shapely.Geometry:
            head = self.head_for(store)
            return tissue_region(
                store, read_card(head).kind if head.is_file() else NUCLEI.name, self.is_corrected, SILENT
            )

        return region_shape(self.region, store, tissue if self.tissue_only else None)

    def _area(self, store: SlideStore, kind: str, progress: Progress) -> shapely.Geometry | None:
        """The area whose objects are the result, or None for the whole slide."""
        if self._is_for_tissue:
            return tissue_region(store, kind, self.is_corrected, progress)
        return self._given_region(store)

    def _erased(self, store: SlideStore, plan: SegmentationPlan, progress: Progress) -> shapely.Geometry:
        """The area whose stored objects are dropped, so that the viewer's count of all of them agrees with this."""
        if self._is_for_tissue and self.is_corrected and saved_correction(store):
            tissue = tissue_region(store, plan.store.manifest.kind, self.is_corrected, progress)
            return erased_tissue(store, progress).difference(tissue)
        return shapely.Polygon()

    def complete(
        self,
        store: SlideStore,
        plan: SegmentationPlan,
        progress: Progress,
        segment_tiles: SegmentTiles = segment_planned_tiles,
        strip: int = _STRIP,
    ) -> None:
        """With nothing left to do, this loads no model and takes no lock. With no `start`, tiles go in strips."""
        plan = plan if self.start else plan.in_strips(strip)
        erased, quality = self._erased(store, plan, progress), self.quality_for(store)
        if not plan.tiles and not any(plan.without_area(erased)):
            if plan.store.exists():
                plan.store.mark_as_latest()
                progress.stored(plan.store.folder)
            return
        segmenter = warm_segmenter(plan.head, self.device, progress, quality) if plan.tiles else None
        with sole_writer(plan, progress) as plan:
            folder, total = plan.store.folder, len(plan.tiles)
            progress.stored(folder)
            progress.stage(SEGMENTING, 0, total)
            for tile, part in plan.without_area(erased):
                plan.store.write(tile, part)
                progress.stored(folder, tile)
            if segmenter is None:
                return
            if self.start and (glimpse := first_glimpse(plan, segmenter, self.start, progress.check)):
                plan.store.write(plan.tiles[0], glimpse)
                progress.stored(folder, plan.tiles[0])
            with closing(segment_tiles(plan, segmenter, progress.check)) as parts:
                for done, (tile, part) in enumerate(parts, start=1):
                    plan.store.write(tile, part)
                    progress.stored(folder, tile)
                    progress.stage(SEGMENTING, done, total)

    def _result(self, store: SlideStore, objects: ObjectStore, area: shapely.Geometry | None) -> Segmentation:
        found = Segmentation(objects, area, is_corrected=self.is_corrected)
        artefacts = artefacts_to_leave_out(store, self.keeps_artefacts, self.is_corrected)
        area = shapely.box(*whole_box(store)) if area is None else area
        if note := artefacts.within(area).note(store.require_mpp()):
            found = replace(found, region=artefacts.cut_from(area), artefacts_note=note)
        if not self._is_for_tissue:
            return found
        return replace(found, tissue_mm2=float(find_tissue(store, is_corrected=self.is_corrected).area_mm2))


def segment(
    slide: Slide | str | os.PathLike[str],
    head: Head | None = None,
    *,
    types: Head | None = None,
    region: shapely.Geometry | str | os.PathLike[str] | None = None,
    out: Out = None,
    device: str = "auto",
    quality: str | None = None,
    tissue_only: bool = True,
    keeps_artefacts: bool | None = None,
    is_corrected: bool = True,
    on_progress: OnProgress | None = None,
) -> Segmentation:
    """Find a slide's objects with a head that is given by name or by file. Stored tiles are not done again.

    Without `head` and `quality`, they are those chosen for the slide, or else the shipped nuclei head and balanced.
    `region` is a shapely shape in level-0 pixels, or an annotation file; without one it is the slide's tissue, or with
    `tissue_only=False` the whole slide. Results are stored in the project `out`, or else in the default project.
    Ink, folds and blur are left out, unless `keeps_artefacts`.
    `is_corrected=False` leaves out the user's edits. `on_progress` is told how many tiles are done and of how many,
    and may raise to stop. With a cell-types head, as `head` or as `types`, each nucleus's class is its type.
    """
    options = {"region": region, "quality": quality, "tissue_only": tissue_only, "is_corrected": is_corrected}
    options["keeps_artefacts"] = keeps_artefacts
    given = {name: value for name, value in options.items() if value != Segment.model_fields[name].default}
    analysis, progress = (
        Segment.with_heads(Project(out), head, types, device=device, **given),
        progress_for(on_progress),
    )
    found = run_analysis(analysis, store_for(slide, out, progress), progress)
    _warn_of_artefacts(found, progress)
    return found


def _warn_of_artefacts(found: Segmentation, progress: Progress) -> None:
    if found.artefacts_note:
        progress.warn(f"{found.artefacts_note} {option('keep_artefacts')} takes them too.")
