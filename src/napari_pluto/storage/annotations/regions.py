"""The regions to analyse, from any annotation file."""

import os
from collections.abc import Iterable
from pathlib import Path

import shapely

from napari_pluto.errors import PlutoError
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.annotations.files import read_batches
from napari_pluto.storage.annotations.model import ConversionNotes, Frame
from napari_pluto.storage.annotations.uses import regions_among
from napari_pluto.storage.corrections.corrections import NamedRegion


def read_region(path: Path, slide: Frame | None = None, progress: Progress = SILENT) -> shapely.Geometry:
    """The union of a file's areas, in level-0 pixels. What reading drops or changes is given as warnings."""
    regions = read_named_regions(path, slide, progress)
    return shapely.disjoint_subset_union_all([region.geometry for region in regions])


def as_region(given: shapely.Geometry | str | os.PathLike[str] | None, slide: Frame) -> shapely.Geometry | None:
    """What the Python API takes as a region: a shape, or an annotation file."""
    if given is None:
        return None
    if not isinstance(given, shapely.Geometry):
        return read_region(Path(given), slide)
    is_sound = isinstance(given, shapely.Polygon | shapely.MultiPolygon) and given.is_valid
    return given if is_sound else merge_regions([given])


def read_named_regions(path: Path, slide: Frame | None = None, progress: Progress = SILENT) -> list[NamedRegion]:
    """As `read_region`, with each area apart."""
    report = ConversionNotes()
    areas = regions_among(read_batches(path, slide, report), report)
    if not areas:
        raise PlutoError(f"{path.name} holds no polygons. Draw an area, and export it as GeoJSON or XML.")
    for line in report.lines():
        progress.warn(f"{path.name}: {line}")
    return [NamedRegion(each.geometry, each.name, each.class_name) for each in areas]


def merge_regions(polygons: Iterable[shapely.Geometry]) -> shapely.Geometry:
    """Outlines that are drawn by hand often cross themselves, so each is mended first."""
    return shapely.union_all(
        [shapely.make_valid(polygon, method="structure", keep_collapsed=False) for polygon in polygons]
    )
