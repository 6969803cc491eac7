"""The regions to analyse, from any annotation file."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import shapely

from napari_pluto.errors import PlutoError
from napari_pluto.locations import stem_of
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.annotations.files import read_batches
from napari_pluto.storage.annotations.left_out import leaves_out
from napari_pluto.storage.annotations.model import Annotation, ConversionNotes
from napari_pluto.storage.annotations.placement import ReadableSlide, require_fit
from napari_pluto.storage.annotations.unpacking import TEXT_SUFFIXES
from napari_pluto.storage.annotations.uses import regions_among
from napari_pluto.storage.corrections.corrections import NamedRegion

_SUFFIXES = (*TEXT_SUFFIXES, ".geojson.gz")


def read_areas(path: Path, slide: ReadableSlide, report: ConversionNotes, progress: Progress) -> list[Annotation]:
    """A file's regions and holes, once they are known to fit the slide."""
    if not (areas := regions_among(read_batches(path, slide, report, progress), report)):
        raise PlutoError(" ".join([f"{path.name} holds no polygons, so it gives no area.", *report.lines()]))
    require_fit(areas, slide, path.name, report)
    return areas


def read_named_regions(path: Path, slide: ReadableSlide, progress: Progress = SILENT) -> list[NamedRegion]:
    """`path` may be a folder with a file for each slide. What reading drops or changes is given as warnings."""
    report, path = ConversionNotes(), region_file(path, slide.path)
    areas = read_areas(path, slide, report, progress)
    for line in report.lines():
        progress.warn(f"{path.name}: {line}")
    return [NamedRegion(each.geometry, each.name, each.class_name) for each in areas]


def kept_and_left_out(regions: Sequence[NamedRegion]) -> tuple[shapely.Geometry | None, shapely.Geometry]:
    """The union of the regions less their holes, or None if there are only holes; and the union of the holes."""
    kept = [each.geometry for each in regions if not leaves_out(each.label)]
    holes = shapely.disjoint_subset_union_all([each.geometry for each in regions if leaves_out(each.label)])
    if not kept:
        return None, holes
    area = shapely.disjoint_subset_union_all(kept)
    return area if holes.is_empty else area.difference(holes), holes


def merge_regions(polygons: Iterable[shapely.Geometry]) -> shapely.Geometry:
    """Outlines that are drawn by hand often cross themselves, so each is mended first."""
    return shapely.union_all(
        [shapely.make_valid(polygon, method="structure", keep_collapsed=False) for polygon in polygons]
    )


def region_file(given: Path, slide: Path, namesakes: Collection[Path] = ()) -> Path:
    """The slide's own file in a folder of them, or else the file that was given.

    `namesakes` are the other slides with this stem. A file whose name fits one of them as well is refused.
    """
    names = _names_for(slide)
    if not given.is_dir():
        found = [(name, given) for name in names if "/" not in name and _is_named(given, name)]
        if not found:
            return given
    else:
        folders = {"": given, f"{slide.parent.name}/": given / slide.parent.name}
        files = {prefix: sorted(folder.iterdir()) for prefix, folder in folders.items() if folder.is_dir()}
        found = [
            (name, file)
            for name in names
            for file in files.get(name[: name.rfind("/") + 1], ())
            if _is_named(file, name.rpartition("/")[2])
        ]
    if not found or sum(name == found[0][0] for name, _ in found) > 1:
        raise PlutoError(f"{given} must hold one file of regions for this slide, such as {stem_of(slide)}.geojson.")
    name, file = found[0]
    for other in namesakes:
        if _key(name) in map(_key, _names_for(other)):
            own = slide.name if _key(slide.name) != _key(other.name) else f"{slide.parent.name}/{stem_of(slide)}"
            raise PlutoError(
                f"{file.name} could be the regions of {slide} or of {other}, which share their name. "
                f"Give a folder with a file for each, such as {own}.geojson, or rename a slide."
            )
    return file


def _names_for(slide: Path) -> list[str]:
    """What a slide's file of regions may be called, less its extension. The most particular comes first."""
    names = list(dict.fromkeys([slide.name, stem_of(slide)]))
    return [*(f"{slide.parent.name}/{name}" for name in names), *names]


def _is_named(file: Path, name: str) -> bool:
    own, start = _key(file.name), _key(name)
    return own.startswith(start) and own.removeprefix(start) in _SUFFIXES


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
