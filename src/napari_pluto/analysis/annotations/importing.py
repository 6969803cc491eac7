"""Taking an annotation file into a slide's corrections, as one step to undo."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import shapely

from napari_pluto.analysis.annotations.exporting import UNSURE_NAME
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.progress import SILENT, OnProgress, Progress, progress_for
from napari_pluto.project.project import Out, Project
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.files import read_batches
from napari_pluto.storage.annotations.label_image import IMAGE_SUFFIXES
from napari_pluto.storage.annotations.left_out import REVIEWED, is_exclusion
from napari_pluto.storage.annotations.model import REGION, Annotation, ConversionNotes, Frame
from napari_pluto.storage.annotations.regions import read_areas
from napari_pluto.storage.annotations.uses import Sorter, Use, is_mark
from napari_pluto.storage.corrections.corrections import Addition, Change, NamedRegion
from napari_pluto.wording import count_of

_ASAPS_OWN_NAME = re.compile(r"Annotation \d+")


@dataclass(frozen=True)
class ImportedAnnotations:
    change: Change
    summary: str
    notes: tuple[str, ...]
    """A line for each kind of thing that was dropped or changed."""
    regions: list[Annotation]


def import_annotations(
    path: str | os.PathLike[str],
    slide: Slide,
    use: Use | str = Use.OBJECTS,
    *,
    kind: str = "nuclei",
    reviewed: shapely.Geometry | None = None,
    out: Out = None,
    on_progress: OnProgress | None = None,
) -> ImportedAnnotations:
    """Add a file to a slide's corrections, as `regions`, as `objects` or as training `labels`.

    Labels are objects in reviewed regions: those of the file that hold objects, or else `reviewed`, or else all that a
    label image covers. `out` is the project, if not the default one. If `on_progress` raises, nothing is added.
    """
    progress = progress_for(on_progress)
    store = store_for_import(slide, out, use, kind, progress)
    return import_into(store, Path(path), use, kind=kind, reviewed=reviewed, progress=progress)


def store_for_import(slide: Slide, out: Out, use: Use | str, kind: str, progress: Progress) -> SlideStore:
    """Mistakes are refused before the slide is added to the project."""
    if use not in list(Use) or kind not in OBJECT_KINDS:
        raise PlutoError(f"Cannot import {kind} as {use}. Give {' or '.join(OBJECT_KINDS)}, as {', '.join(Use)}.")
    project = Project.open(out, progress)
    if use != Use.REGIONS and not project.exists and not Project().exists:  # Either may know the slide's mpp.
        slide.require_mpp()
    return project.store(slide, progress)


def import_into(
    store: SlideStore,
    file: Path,
    use: Use | str,
    *,
    kind: str = "nuclei",
    reviewed: shapely.Geometry | None = None,
    progress: Progress = SILENT,
) -> ImportedAnnotations:
    slide, report, corrections = store.slide, ConversionNotes(), store.corrections(kind)
    name = f"Import {file.name}"
    if use == Use.REGIONS:
        regions = _on_slide(read_areas(file, slide, report, progress), slide)
        named = _named(regions)
        change = corrections.add_all([Addition(regions=named)], name)
        summary = f"Imported {count_of(len(regions), 'region')}, {len(named):,} with a class or a name."
        return ImportedAnnotations(change, summary, report.lines(), regions)
    batches = (_on_slide(batch, slide) for batch in read_batches(file, slide, report, progress))
    sorter, outcomes = Sorter(kind, slide.require_mpp(), report), []

    def additions() -> Iterator[Addition]:
        yield from (as_objects(batch, report) for batch in sorter.objects(batches) if batch)
        if not (count := len(sorter.places)):
            report.count(f"Took shapes for regions, as they are too large for {kind}", len(sorter.regions))
            raise _nothing(file, kind, report)
        outcomes.append(OBJECT_KINDS[kind].counted(count))
        if named := _named([each for each in sorter.regions if not (is_mark(each) and each.name == UNSURE_NAME)]):
            outcomes.append(count_of(len(named), "named region"))
            yield Addition(regions=named)
        if use == Use.OBJECTS:
            report.count("Left out regions that have no class or name", len(sorter.regions) - len(named))
            return
        is_image = file.suffix.lower() in IMAGE_SUFFIXES
        area = _reviewed(sorter, reviewed, shapely.box(*whole_box(slide)) if is_image else None)
        outside = count - shapely.intersects_xy(area, *sorter.places.T).sum()
        report.count("Kept objects outside the reviewed area, where they do not count in training", outside)
        outcomes.append(f"{area.area * sorter.mpp**2 / 1e6:.3g} mm² marked as reviewed")
        unsure = [each.geometry for each in sorter.regions if is_exclusion(each.label)]
        yield Addition(reviewed=area, unsure=shapely.union_all(unsure) if unsure else None)

    change = corrections.add_all(additions(), name)
    return ImportedAnnotations(change, f"Imported {', '.join(outcomes)}.", report.lines(), sorter.regions)


def _on_slide(batch: list[Annotation], slide: Frame) -> list[Annotation]:
    """Drop the shapes that lie off the slide, which reading has reported already."""
    is_on = shapely.intersects(shapely.box(*whole_box(slide)), [each.geometry for each in batch])
    return [each for each, keep in zip(batch, is_on, strict=True) if keep]


def as_objects(batch: list[Annotation], report: ConversionNotes) -> Addition:
    report.count(
        "Took the nuclei of cells, and left out the cells' outlines", sum(bool(each.nucleus) for each in batch)
    )
    report.count(
        "Kept only the outline and class of objects that had measurements, names or colours of their own",
        sum(bool(each.measurements or each.name or each.metadata or each.colour) for each in batch),
    )
    return Addition(
        [each.nucleus or each.geometry for each in batch],
        [each.class_name for each in batch],
        {each.class_name: each.class_colour for each in batch if each.class_name and each.class_colour},
    )


def _named(regions: list[Annotation]) -> list[NamedRegion]:
    return [
        NamedRegion(each.geometry, each.name, each.class_name, each.colour or each.class_colour)
        for each in regions
        if each.object_type == REGION and each.class_name != REVIEWED
        if each.class_name or (each.name and not _ASAPS_OWN_NAME.fullmatch(each.name))
    ]


def _reviewed(sorter: Sorter, given: shapely.Geometry | None, whole: shapely.Geometry | None) -> shapely.Geometry:
    """The area that counts as reviewed. One with no objects was likely never labelled, so it counts only if marked."""
    if marks := [each.geometry for each in sorter.regions if each.class_name == REVIEWED]:
        return shapely.union_all(marks)
    in_file = [each.geometry for each in sorter.regions if not is_mark(each)]
    for areas in (in_file, shapely.get_parts(given).tolist(), shapely.get_parts(whole).tolist()):
        if (holds := sorter.holds_objects(areas)).any():
            sorter.report.count("Did not mark regions that hold no objects as reviewed", (~holds).sum())
            return shapely.union_all([area for area, keep in zip(areas, holds, strict=True) if keep])
    raise PlutoError(
        f"Training labels need the region in which all {sorter.kind} are outlined, and the file has none. "
        "Draw that region first, or import them as objects."
    )


def _nothing(file: Path, what: str, report: ConversionNotes) -> PlutoError:
    return PlutoError(
        " ".join([f"{file.name} holds no {what} on this slide, so nothing was imported.", *report.lines()])
    )
