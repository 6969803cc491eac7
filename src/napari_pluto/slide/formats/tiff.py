"""SVS, Philips, QPTIFF, OME and plain TIFF slides: which pages are the pyramid, and whether they are whole."""

import re
import struct
from pathlib import Path
from typing import Any, cast

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile

from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import cut_off, not_brightfield, scenes_warning
from napari_pluto.slide.formats.channels import colour_order, require_bright
from napari_pluto.slide.formats.leica import open_leica
from napari_pluto.slide.formats.resolution import attribute, ome_pixels, tiff_mpp
from napari_pluto.slide.formats.tiff_level import page_parts, tiff_level
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.slide import Scan


def open_tiff(path: Path) -> Scan:
    file = whole_tiff(path)
    text = file.pages.first.description
    series = max(file.series, key=lambda each: each.keyframe.imagewidth * each.keyframe.imagelength)
    key = series.keyframe
    _require_data(path, key)
    if series.dtype != np.uint8:
        raise not_brightfield(path, f"{key.bitspersample}-bit or fluorescence channels")
    if file.is_scn and series.axes == "YXS" and len(file.series) > 1:
        return open_leica(path)
    scenes = [each.keyframe.imagewidth * each.keyframe.imagelength for each in file.series] if file.is_ome else []
    order = _channel_order(path, file, series)
    stacks = [[level.pages[index] for index in order] for level in _levels(file, series)]
    if any(page is None for stack in stacks for page in stack):
        raise PlutoError(f"{path.name} is one of a set of files, and others are missing. Copy them all.")
    for page in (page for stack in stacks for page in stack):
        page.parent.filehandle.open()  # tifffile leaves the other files of a set closed.
        _require_data(path, page)
    levels = tuple(tiff_level(path, stack) for stack in stacks)
    if len(order) > 1:
        require_bright(path, levels[-1])
    pages = [page for stack in stacks for page in stack]
    source = PixelSource(
        _files(pages),
        lambda: (part for page in pages for part in page_parts(page)),
        released_files=lambda: _files(stacks[0]),
    )
    return Scan(levels, source, tiff_mpp(text, key), key.iccprofile, warning=scenes_warning(path, scenes))


def _files(pages: list[Any]) -> list[Path]:
    return list(dict.fromkeys(Path(page.parent.filehandle.path) for page in pages))


def whole_tiff(path: Path) -> TiffFile:
    """The file, unless its chain of pages runs past its end."""
    try:
        file = TiffFile(path)
    except struct.error as error:
        raise cut_off(path) from error
    if not file.pages:
        raise cut_off(path)
    first = file.pages.first
    text = first.tags.valueof("ImageDescription", "")
    # Vendors' text has stray bytes, at which tifffile would not know the format, or not parse its XML.
    text = re.sub(
        r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", text.decode("latin-1") if isinstance(text, bytes) else str(text)
    )
    first.description = text.strip()
    file.filehandle.seek(cast(int, file.pages.next_page_offset))
    following = int.from_bytes(file.filehandle.read(file.tiff.offsetsize), "little" if file.byteorder == "<" else "big")
    if max((following, *(first.subifds or ()))) >= file.filehandle.size:
        raise cut_off(path)
    return file


def require_whole_tiff(path: Path) -> None:
    with whole_tiff(path) as file:
        for page in file.pages:
            _require_data(path, page)


def _require_data(path: Path, page: Any) -> None:
    offsets, counts = page.dataoffsets, page.databytecounts
    if not offsets or len(offsets) != len(counts):
        raise cut_off(path)
    last = offsets.index(max(offsets))
    if offsets[last] + counts[last] > page.parent.filehandle.size:
        raise cut_off(path)


def _levels(file: TiffFile, series: Any) -> list[Any]:
    """tifffile finds a plain TIFF's levels only at steps of 2, 3 or 4, and takes the others for other pictures."""
    if series.kind not in ("generic", "shaped"):
        return list(series.levels)
    key = series.keyframe

    def is_reduction(level: Any) -> bool:
        page = level.keyframe
        skew = abs(page.imagelength * key.imagewidth - page.imagewidth * key.imagelength)
        alike = (level.axes, level.dtype) == (series.axes, series.dtype)
        return alike and page.is_reduced and page.is_tiled and skew <= key.imagewidth + key.imagelength

    others = [level for other in file.series for level in other.levels if is_reduction(level)]
    by_width = {level.keyframe.imagewidth: level for level in (*others, *series.levels)}
    return [by_width[width] for width in sorted(by_width, reverse=True)]


def _channel_order(path: Path, file: TiffFile, series: Any) -> list[int]:
    """Which of a level's pages hold the picture."""
    key = series.keyframe
    plain = not file.is_ome or key.photometric != PHOTOMETRIC.MINISBLACK
    if plain and series.axes in ("YX", "YXS", "SYX") and len(series.pages) == 1 and key.samplesperpixel <= 4:
        return [0]
    if set(series.axes) - set("CYXS") or not (file.is_ome or file.is_imagej):
        raise not_brightfield(path, "fluorescence channels or a stack of planes")
    channels = re.split(r"<(?:\w+:)?Channel\s", ome_pixels(file.pages.first.description, key))[1:]
    names = [attribute(channel, "Fluor") or attribute(channel, "Name") or "" for channel in channels]
    if any(attribute(channel, "ExcitationWavelength") for channel in channels):
        raise not_brightfield(path, "fluorescence channels")
    count = series.size // (key.imagewidth * key.imagelength)
    order = colour_order(path, names if len(names) == count else [""] * count)
    return order if len(series.pages) == count else [0]
