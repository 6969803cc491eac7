"""NDPI, SCN, BIF and Trestle: TIFFs whose layout OpenSlide knows, and what it would pass over in them."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import openslide
from tifffile import PHOTOMETRIC, TiffFile

from napari_pluto.slide.faults import focal_stack, require_size, unsupported
from napari_pluto.slide.formats.reduced_levels import without_holes
from napari_pluto.slide.formats.resolution import tiff_mpp
from napari_pluto.slide.formats.stored_pixels import NDPI_MAGNIFICATION, vendor_tiff_parts
from napari_pluto.slide.formats.tiff.colours import jpeg_in_doubt
from napari_pluto.slide.formats.tiff.level import tiled_level
from napari_pluto.slide.formats.tiff.opening import open_tiff, require_data, whole_tiff
from napari_pluto.slide.formats.vendors import RGB_CALLED_YCBCR, open_vendor
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.slide import Scan

_NDPI_FOCUS = 65424


def open_vendor_tiff(path: Path, vendor: str) -> Scan:
    with whole_tiff(path) as file:
        pages: list[Any] = list(file.pages)
        for page in pages:
            require_size(path, page.imagewidth, page.imagelength)
            require_data(path, page)
        if (count := _plane_count(file, pages)) > 1:
            raise focal_stack(path, count)
        largest = max(pages, key=lambda page: page.imagewidth * page.imagelength)
        is_ycbcr = jpeg_in_doubt(largest) if largest.is_tiled and not largest.jpegheader else None
        if is_ycbcr is False and largest.photometric == PHOTOMETRIC.YCBCR:
            raise unsupported(path, RGB_CALLED_YCBCR)
        converts = bool(is_ycbcr and largest.photometric == PHOTOMETRIC.RGB)
        is_in_conflict = vendor == "ventana" and tiff_mpp(pages[0].description, largest) is None
        holed = _holed_levels(path, file, pages)
    source = PixelSource([path], partial(vendor_tiff_parts, path, vendor))
    try:
        scan = open_vendor(path, source, lambda _: converts, left_out=holed)
    except openslide.OpenSlideError:  # It refuses some sound files, such as NDPI in JPEG XR and some BIF.
        return open_tiff(path)
    if is_in_conflict:
        return replace(scan, mpp=None, misread=lambda: replace(scan.misread(), mpp=scan.mpp))
    return scan


def _holed_levels(path: Path, file: TiffFile, pages: list[Any]) -> set[int]:
    """OpenSlide fails for good at the first empty tile that it meets."""
    if not any(0 in page.databytecounts for page in pages):
        return set()
    if file.is_scn:
        pyramids = [[level.keyframe for level in series.levels] for series in file.series]
    else:
        pyramids = [[page for page in pages if ("level=" in page.description if file.is_bif else page.is_tiled)]]
    searches = (without_holes([tiled_level(path, [page]) for page in pyramid])[1] for pyramid in pyramids if pyramid)
    return {index for search in searches for index in search()}


def _plane_count(file: TiffFile, pages: list[Any]) -> int:
    if file.is_ndpi:
        scans = [page for page in pages if page.tags.valueof(NDPI_MAGNIFICATION, 1) > 0]
        return len({page.tags.valueof(_NDPI_FOCUS, 0) for page in scans})
    if file.is_scn:
        return len({"0", *re.findall(r"<dimension\s[^>]*?\bz=\"(\d+)\"", pages[0].description)})
    return max(page.imagedepth for page in pages)
