"""Exporting a slide's regions and its corrected objects as one annotation file."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from napari_pluto.colours import class_colour
from napari_pluto.errors import PlutoError
from napari_pluto.progress import SILENT, OnProgress, Progress, progress_for
from napari_pluto.project.project import Out, Project
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.files import write_batches
from napari_pluto.storage.annotations.left_out import IGNORE, REVIEWED
from napari_pluto.storage.annotations.model import DETECTION, Annotation, ConversionNotes
from napari_pluto.storage.corrections.corrected import corrections_beside
from napari_pluto.storage.corrections.corrections import Corrections
from napari_pluto.storage.segmentation.segmentation import Segmentation

UNSURE_NAME = "Unsure"
"""It tells an area that was marked as unsure from a hole, since both have the class Ignore*."""
_GREY, _ORANGE = (180, 180, 180), (255, 150, 0)
_SAME_PLACE_PX = 0.05


@dataclass(frozen=True)
class ExportedAnnotations:
    count: int
    notes: tuple[str, ...]
    """A line for each kind of thing that the format has no place for."""


def export_annotations(
    objects: Segmentation,
    slide: Slide,
    path: str | os.PathLike[str],
    *,
    drawn: Sequence[Annotation] = (),
    out: Out = None,
    on_progress: OnProgress | None = None,
) -> ExportedAnnotations:
    """Write corrected objects, with the slide's named, reviewed and unsure regions, for QuPath or for ASAP.

    `drawn` are further shapes. One that is stored too, as a named region or an object, is written once.
    The corrections and regions are those of the project `out`, or else of the project that the objects are from.
    """
    progress, corrections = progress_for(on_progress), _corrections_of(objects)
    # The folder is named after the slide, even where the records in it hold an older fingerprint.
    folder = corrections.path.parent.name
    if folder != slide.identity(progress)[:16] and folder != slide.released_fingerprint()[:16]:
        raise PlutoError(f"Those objects are not {slide.path.name}'s. Give the slide that they were found on.")
    if out is not None:
        store = Project.open(out, progress).store(slide, progress)
        objects = replace(objects, corrections=store.corrections(corrections.kind))
    return write_slide_annotations(objects, slide, Path(path), drawn, progress)


def _corrections_of(objects: Segmentation) -> Corrections:
    corrections = objects.corrections or (objects.store and corrections_beside(objects.store))
    assert corrections, "A segmentation has a store or corrections."
    return corrections


def write_slide_annotations(
    objects: Segmentation, slide: Slide, path: Path, drawn: Sequence[Annotation] = (), progress: Progress = SILENT
) -> ExportedAnnotations:
    corrections, report = _corrections_of(objects), ConversionNotes()

    def batches() -> Iterator[list[Annotation]]:
        shapes = _unstored(drawn, objects)
        yield [*shapes, *_regions(corrections, shapes)]
        yield from detections(objects, progress)

    return ExportedAnnotations(write_batches(batches(), path, slide, report), report.lines())


def _unstored(drawn: Sequence[Annotation], objects: Segmentation) -> list[Annotation]:
    """Leave out the shapes that were imported too, since their stored copies have the user's corrections."""
    if not drawn:
        return []
    places = shapely.point_on_surface([each.geometry for each in drawn])
    stored = objects.touching(shapely.multipoints(places)).polygons()
    pairs = shapely.STRtree(stored).query(places, "within").T
    twins = {row for row, other in pairs if _is_same(drawn[row].geometry, stored[other])}
    return [each for row, each in enumerate(drawn) if row not in twins]


def _is_same(one: shapely.Geometry, other: shapely.Geometry) -> bool:
    return one.symmetric_difference(other).area <= _SAME_PLACE_PX * other.length


def _regions(corrections: Corrections, drawn: Sequence[Annotation]) -> Iterator[Annotation]:
    tree = shapely.STRtree([each.geometry for each in drawn])
    for each in corrections.regions():
        twins = [drawn[row] for row in tree.query(each.geometry)]
        if not any(
            (twin.name, twin.class_name) == (each.name, each.class_name) and _is_same(twin.geometry, each.geometry)
            for twin in twins
        ):
            class_colour, colour = (each.colour, None) if each.class_name else (None, each.colour)
            yield Annotation(each.geometry, each.class_name, class_colour, name=each.name, colour=colour)
    yield from (Annotation(area, REVIEWED, _GREY, name="Reviewed") for area in corrections.reviewed())
    yield from (Annotation(area, IGNORE, _ORANGE, name=UNSURE_NAME) for area in corrections.unsure())


def detections(objects: Segmentation, progress: Progress = SILENT) -> Iterator[list[Annotation]]:
    colours, total, done = objects.colours(), len(objects), 0
    for batch in objects.batches():
        progress.stage("Exporting", done, total)
        done += len(batch)
        rows = zip(batch.polygons(), *batch.table.select(["class", "area_um2"]).to_pydict().values(), strict=True)
        yield [
            Annotation(
                shape,
                name,
                colours.get(name) or class_colour(name),
                DETECTION,
                measurements={} if area is None else {"area_um2": area},
            )
            for shape, name, area in rows
        ]
