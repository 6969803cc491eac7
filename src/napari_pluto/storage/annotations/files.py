"""Reading and writing annotation files of any format, a batch at a time."""

import gzip
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np
import shapely

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.frames import geo_frame, side_by_side, table_frame
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.annotations import asap, imagescope, ndpa, other_formats
from napari_pluto.storage.annotations.geojson.reading import read_geojson
from napari_pluto.storage.annotations.geojson.writing import write_geojson
from napari_pluto.storage.annotations.label_image import IMAGE_SUFFIXES, read_label_image
from napari_pluto.storage.annotations.model import Annotation, ConversionNotes, Frame, in_batches
from napari_pluto.storage.annotations.outlines import mended, moved
from napari_pluto.storage.annotations.unpacking import MAX_DEPTH, TEXT_SUFFIXES, unpacked
from napari_pluto.storage.annotations.xml_tags import root_tag, xml_tags
from napari_pluto.wording import count_of

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

FILE_SUFFIXES = (*TEXT_SUFFIXES, ".gz", ".zip", ".roi")
"""What the viewer offers to open. An ImageJ ROI is among them so that its user is told how to convert it."""
_HALO_TILE = 256
MAX_OBJECTS = 20_000_000
_DAMAGE = (
    *(ValueError, OverflowError, LookupError, EOFError, OSError, SyntaxError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, shapely.errors.ShapelyError),
)


@dataclass(frozen=True)
class Annotations:
    """A file's objects, in its order, with a line for each kind of thing that reading dropped or changed."""

    objects: Sequence[Annotation]
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.objects)

    def __iter__(self) -> Iterator[Annotation]:
        return iter(self.objects)

    def __repr__(self) -> str:
        classes = ", ".join(sorted({each.class_name or "unclassified" for each in self})[:10])
        return f"<Annotations: {count_of(len(self), 'object')}{classes and f'; {classes}'}>"

    def to_geodataframe(self) -> "GeoDataFrame":
        """One row an object, with its measurements, in level-0 pixels."""
        rows = [(each.class_name, each.name, each.object_type) for each in self]
        about, measured = table_frame(rows, ("class", "name", "object_type")), [each.measurements for each in self]
        return geo_frame(side_by_side(about, table_frame(measured), "_measured"), [each.geometry for each in self])


def read_annotations(path: str | os.PathLike[str], slide: Frame | None = None) -> Annotations:
    """Read QuPath GeoJSON, ASAP, ImageScope, HALO or NDP.view XML, or a label image. Every shape comes out valid.

    Given the open `slide`, label images are scaled to it, and each format's coordinates become its level-0 pixels.
    """
    report = ConversionNotes()
    return Annotations(list(chain.from_iterable(read_batches(Path(path), slide, report))), report.lines())


def write_annotations(
    annotations: Iterable[Annotation], path: str | os.PathLike[str], slide: Frame | None = None
) -> tuple[str, ...]:
    """Write `.geojson` or `.geojson.gz` for QuPath, or `.xml` for ASAP. Returns what was dropped or changed."""
    report = ConversionNotes()
    write_batches(in_batches(annotations), Path(path), slide, report)
    return report.lines()


def read_batches(
    path: Path, slide: Frame | None, report: ConversionNotes, progress: Progress = SILENT
) -> Iterator[list[Annotation]]:
    if not path.is_file():
        raise PlutoError(f"{path} is not a file. Give {other_formats.FORMATS}.")
    count = 0
    try:
        for batch in in_batches(_read(path, slide, report, progress)):
            batch = mended(batch, report)
            count += len(batch)
            if count > MAX_OBJECTS:
                raise PlutoError(f"{path.name} holds over {MAX_OBJECTS:,} objects. Split it into parts.")
            if batch and slide is not None:
                _count_strays(batch, slide, report)
            if batch:
                yield batch
    except RecursionError as error:
        raise PlutoError(f"{path.name} is nested over {MAX_DEPTH} deep. Give a flat list of objects.") from error
    except UnicodeDecodeError as error:
        raise PlutoError(f"{path.name} is not UTF-8 text. Save it as UTF-8, or give GeoJSON or XML.") from error
    except _DAMAGE as error:
        raise PlutoError(
            f"{path.name} cannot be read as annotations ({one_line(error)}). Give {other_formats.FORMATS}."
        ) from error


def write_batches(batches: Iterable[list[Annotation]], path: Path, slide: Frame | None, report: ConversionNotes) -> int:
    """Returns how many objects were written. If anything goes wrong, the file stays as it was."""
    is_asap, count = is_asap_name(path), 0

    def ready() -> Iterator[list[Annotation]]:
        nonlocal count
        for batch in filter(None, batches):
            if is_asap and slide is not None and any(slide.origin):
                report.say(f"Added the scanned area's offset {slide.origin}, as ASAP counts from the whole glass")
                batch = moved(batch, *slide.origin)
            if batch := mended(batch, report, rounded=True):
                count += len(batch)
                yield batch

    with _text_file(path) as file:
        (asap.write_asap if is_asap else write_geojson)(ready(), file, report)
    return count


def is_asap_name(path: Path) -> bool:
    """Refuses a name that cannot be written. That also keeps a slip of the hand from writing over a slide."""
    if not path.name.lower().endswith((".geojson", ".json", ".geojson.gz", ".json.gz", ".xml")):
        raise PlutoError(f"Cannot write {path.name}. End its name with .geojson for QuPath, or .xml for ASAP.")
    return path.suffix.lower() == ".xml"


@contextmanager
def _text_file(path: Path) -> Iterator[TextIO]:
    with replacing(path) as scratch, scratch.open("wb") as file:
        packed = gzip.GzipFile(path.name, "wb", 6, file) if path.suffix.lower() == ".gz" else file
        with io.TextIOWrapper(packed, "utf-8", "replace", newline="") as text:
            yield text


def _read(path: Path, slide: Frame | None, report: ConversionNotes, progress: Progress) -> Iterator[Annotation]:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        yield from read_label_image(path, slide, report, progress)
        return
    groups = None
    for document in unpacked(path, report, progress):
        if not _is_xml(document):
            yield from read_geojson(_json_text(path, document), report)
            continue
        root = root_tag(document)
        other_formats.refuse_by_root(path, root)
        if root.name == asap.ROOT:
            if groups is None:
                documents = filter(_is_xml, unpacked(path, ConversionNotes(), _Uncounted(progress)))
                groups = asap.read_groups((tag for each in documents for tag in xml_tags(each, *asap.TAGS)), report)
            objects = asap.read_asap(xml_tags(document, *asap.TAGS), groups, report)
            yield from _less(slide.origin if slide else (0, 0), objects, "ASAP counts from the whole glass", report)
        elif root.name != imagescope.ROOT:
            raise ValueError(f"XML that begins with <{root.name[:40]}> is of no format that is read")
        elif root.inside(ndpa.VIEW):
            yield from ndpa.read_ndpa(xml_tags(document, ndpa.VIEW), path, slide, report)
        else:
            objects = imagescope.read_imagescope(root, xml_tags(document, *imagescope.TAGS), report)
            is_halo_mirax = slide and slide.path.suffix.lower() == ".mrxs" and imagescope.is_halo(root)
            x, y = slide.origin if slide and is_halo_mirax else (0, 0)
            yield from _less((x % _HALO_TILE, y % _HALO_TILE), objects, "HALO counts from a whole tile", report)


def _json_text(path: Path, document: io.BufferedReader) -> TextIO:
    start = _start(document)
    if not start.startswith(("{", "[")) or path.suffix.lower() == ".qpproj":
        other_formats.refuse_by_name(path, path.name)
        other_formats.refuse_by_start(path, document.peek(1))
    other_formats.refuse_by_keys(path, start)
    return io.TextIOWrapper(document, json.detect_encoding(document.peek(1)))


@dataclass(frozen=True)
class _Uncounted(Progress):
    """For a second pass over a file, which can be cancelled but must not move the bar."""

    outer: Progress

    def check(self) -> None:
        self.outer.check()


def _start(document: io.BufferedReader) -> str:
    start = document.peek(1)
    return start.decode(json.detect_encoding(start), "replace").lstrip()


def _is_xml(document: io.BufferedReader) -> bool:
    return _start(document).startswith("<")


def _less(
    offset: tuple[int, int], objects: Iterator[Annotation], reason: str, report: ConversionNotes
) -> Iterator[Annotation]:
    if not any(offset):
        return objects
    report.say(f"Subtracted the scanned area's offset {offset}, as {reason}")
    return chain.from_iterable(moved(batch, -offset[0], -offset[1]) for batch in in_batches(objects))


def _count_strays(batch: list[Annotation], slide: Frame, report: ConversionNotes) -> None:
    left, top, right, bottom = shapely.bounds([each.geometry for each in batch]).T
    strays = np.sum((right < 0) | (bottom < 0) | (left > slide.width) | (top > slide.height))
    cause = "count from another origin" if any(slide.origin) else "be at another scale"
    report.count(f"Some objects lie off the slide: the file may be another slide's, or {cause}", strays)
