"""Where the formats that other libraries decode keep their pixels, apart from tags, labels and macro pictures."""

import os
import re
import struct
from collections.abc import Iterator
from configparser import ConfigParser
from itertools import groupby, islice
from pathlib import Path
from typing import Any, BinaryIO

from tifffile import TiffFile

from napari_pluto.slide.formats.tiff.level import page_parts
from napari_pluto.slide.identity import Extents, Part, described, whole_file

NDPI_MAGNIFICATION = 65421
_XMP = 700
_CZI_SUBBLOCK = b"ZISRAWSUBBLOCK"
_MIRAX_GRID = ("IMAGENUMBER_X", "IMAGENUMBER_Y", "CameraImageDivisionsPerSide")
_MIRAX_LEVEL = ("OVERLAP_X", "OVERLAP_Y", "IMAGE_CONCAT_FACTOR", "IMAGE_FILL_COLOR_BGR")
_MIRAX_POSITIONS = (("VIMSLIDE_POSITION_BUFFER", "default"), ("StitchingIntensityLayer", "StitchingIntensityLevel"))


def vendor_tiff_parts(path: Path, vendor: str) -> Iterator[Part]:
    """The pages of an NDPI, SCN, BIF or Trestle file that hold the scan, and how their tiles are laid out."""
    with TiffFile(path) as file:
        pages: list[Any] = list(file.pages)
        text, layout = str(pages[0].tags.valueof("ImageDescription", "")), list[str]()
        scans = []
        if vendor == "hamamatsu":
            scans = [page for page in pages if page.tags.valueof(NDPI_MAGNIFICATION, 1) > 0]
        elif vendor == "ventana":
            scans = [page for page in pages if "level=" in page.description]
            xmp = str(scans[0].tags.valueof(_XMP, "")) if scans else ""
            layout = re.findall(r"<(?:TileJointInfo|ImageInfo|AOI\d+)\s[^>]*>", xmp)
        elif vendor == "leica":
            layout, indices = _leica_scans(text)
            scans = [pages[index] for index in indices]
        elif vendor == "trestle":
            layout = re.findall(r"OverlapsXY=[^;]*", text)
        if layout:
            yield described(layout)
        for page in scans or [page for page in pages if page.is_tiled] or pages:
            yield from page_parts(page)


def _leica_scans(text: str) -> tuple[list[str], list[int]]:
    """Each scan's place on the glass, and the pages of all. A macro picture is one that shows the whole glass."""

    def place(element: str, within: str) -> list[str]:
        found = re.search(rf"<{element}\s[^>]*>", within)
        return sorted(re.findall(r"\b(?:size|offset)[XY]=\"(?!0\")\d+\"", found[0] if found else ""))

    images = re.findall(r"<image\b.*?</image>", text, re.DOTALL)
    scans = [image for image in images if place("view", image) != place("collection", text)] or images
    indices = [int(index) for image in scans for index in re.findall(r"<dimension\s[^>]*?\bifd=\"(\d+)\"", image)]
    return [" ".join(place("view", image)) for image in scans], indices


def mirax_parts(folder: Path, text: str) -> Iterator[Part]:
    """The tiles that the index lists for each level, and the camera's positions. `text` is Slidedat.ini's."""
    ini = ConfigParser(interpolation=None, strict=False, allow_no_value=True, delimiters="=")
    ini.read_string(text)
    general, tree = ini["GENERAL"], ini["HIERARCHICAL"]

    def extents(rows: list[tuple[int, ...]]) -> Iterator[Part]:
        for number, run in groupby(rows, lambda row: row[-1]):
            *_, offsets, counts, _ = zip(*run, strict=True)
            yield Extents(folder / ini["DATAFILE"][f"FILE_{number}"], offsets, counts)

    yield described([general.get(key) for key in _MIRAX_GRID])
    with (folder / tree["INDEXFILE"]).open("rb") as index:
        levels, others = _integers(index, len("01.02") + len(general["SLIDE_ID"].encode()), 2)
        for level in range(int(tree["HIER_0_COUNT"])):
            section, rows = ini[tree[f"HIER_0_VAL_{level}_SECTION"]], _mirax_rows(index, levels, level, 4)
            yield described([section.get(key) for key in _MIRAX_LEVEL], [row[0] for row in rows])
            yield from extents(rows)
        records = [
            (tree[f"NONHIER_{layer}_NAME"], tree.get(f"NONHIER_{layer}_VAL_{value}"))
            for layer in range(int(tree["NONHIER_COUNT"]))
            for value in range(int(tree[f"NONHIER_{layer}_COUNT"]))
        ]
        for record in (record for record in _MIRAX_POSITIONS if record in records):
            yield from extents(_mirax_rows(index, others, records.index(record), 5))


def _mirax_rows(index: BinaryIO, table: int, record: int, width: int) -> list[tuple[int, ...]]:
    """A record is a linked list of pages of rows, and a row ends with an offset, a length and a file's number."""
    rows, seen, (page,) = [], set(), _integers(index, table + 4 * record, 1)
    while page and page not in seen:
        seen.add(page)
        count, page = _integers(index, page, 2)
        rows += list(struct.iter_unpack(f"<{width}i", index.read(4 * width * count)))
    return rows


def _integers(file: BinaryIO, offset: int, count: int) -> tuple[int, ...]:
    file.seek(offset)
    return struct.unpack(f"<{count}i", file.read(4 * count))


def czi_parts(path: Path) -> Iterator[Part]:
    """Each subblock's place and data. The label and the macro picture are attachments, which are other segments."""
    with path.open("rb") as file:
        for kind, at in _czi_segments(file):
            if not kind.startswith((b"ZISRAW", b"DELETED")):  # The chain is broken, so anything may be pixels.
                yield whole_file(path)
                return
            if kind == _CZI_SUBBLOCK:
                metadata, count, pixel_type, compression, axes = struct.unpack("<I4xQ2xi12xi6xI", file.read(48))
                yield described(pixel_type, compression) + file.read(20 * axes)
                yield Extents(path, [at + max(256, 48 + 20 * axes) + metadata], [count])


def czi_pixel_type(path: Path) -> int | None:
    """That of the first subblock."""
    with path.open("rb") as file:
        found = next((at for kind, at in islice(_czi_segments(file), 1000) if kind == _CZI_SUBBLOCK), None)
        return None if found is None else _integers(file, found + 18, 1)[0]


def is_whole_czi(path: Path) -> bool:
    """Whether the directory, the metadata and the list of attachments that its header points to are all there."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if len(header := file.read(112)) < 112:
            return False
        for start in filter(None, struct.unpack_from("<QQ4xQ", header, 84)):
            file.seek(min(start, size))
            if start + 32 + int.from_bytes(file.read(32)[24:], "little") > size:
                return False
    return True


def _czi_segments(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each one's kind and the start of its data, which is where the file then stands."""
    at, size = 0, file.seek(0, os.SEEK_END)
    while at + 32 <= size:
        file.seek(at)
        kind, allocated = struct.unpack("<16sQ8x", file.read(32))
        yield kind.rstrip(b"\0"), at + 32
        at += 32 + allocated
