"""SVS, Philips, QPTIFF, OME and plain TIFF slides: which pages are the pyramid, and whether they are whole."""

import re
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile

from napari_pluto.errors import PlutoError
from napari_pluto.slide import misread
from napari_pluto.slide.faults import cut_off, focal_stack, not_brightfield, require_size, too_few_tiles, unsupported
from napari_pluto.slide.formats.channels import colour_order, require_sample_type
from napari_pluto.slide.formats.orientation import orientation_parts, upright_level
from napari_pluto.slide.formats.reduced_levels import in_the_same_colours, without_holes, without_padding
from napari_pluto.slide.formats.resolution import attribute, ome_pixels, released_tiff_mpp, tiff_mpp
from napari_pluto.slide.formats.scenes import Candidate, with_scenes
from napari_pluto.slide.formats.tiff.colours import PHOTOMETRICS, tile_colours
from napari_pluto.slide.formats.tiff.leica import open_leica
from napari_pluto.slide.formats.tiff.level import page_parts, tile_grid, tile_size
from napari_pluto.slide.formats.tiff.pyramids import plain_pyramids, stored_levels
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.slide import Scan

_PLAIN_KINDS = ("generic", "shaped", "uniform")
_PICTURE_AXES = ("YX", "YXS", "SYX")
_MOST_ALIKE_SCENES = 64
_OVERLAP = re.compile(r"<TileJointInfo\s[^>]*\bOverlap[XY]=\"-?0*[1-9]|OverlapsXY=[ 0]*[1-9]")


def open_tiff(path: Path) -> Scan:
    file = whole_tiff(path)
    # A BIF's scan follows its label and its thumbnail.
    if any(_OVERLAP.search(f"{page.tags.valueof('XMP', '')} {page.description}") for page in _first_pages(file)):
        raise unsupported(path, "has overlapping tiles in a layout, such as the Ventana DP 200's")
    if file.is_imagej and len(file.pages) > 1 and file.pages[1].shape != file.pages.first.shape:
        cast(Any, file).is_imagej = False  # A converter has kept ImageJ's text, and added levels.
    index, series = max(enumerate(file.series), key=lambda each: _area(each[1].keyframe))
    require_data(path, series.keyframe)
    if file.is_scn and series.axes == "YXS" and len(file.series) > 1:
        return open_leica(path)
    if series.kind in ("svs", "philips", "bif"):
        planes = [
            page for page in file.pages if cast(Any, page.keyframe).is_tiled and page.shape == series.keyframe.shape
        ]
        if len(planes) > 1:
            raise focal_stack(path, len(planes))
    if _has_plain_pages(series):
        pyramids = plain_pyramids(path, file, series.keyframe)
        candidates = [
            _candidate(file, pages[0].keyframe, "", "", partial(_open_stacks, path, file, [[page] for page in pages]))
            for pages in pyramids
        ]
        main = max(candidates, key=lambda each: each.width * each.height)
        return with_scenes(
            path, main.open(), main.name, [each for each in candidates if each is not main], are_pages=True
        )
    scan = _open_series(path, file, index)
    if series.kind != "ome":
        return scan
    text = file.pages.first.description
    candidates = [
        _candidate(file, key, other.name, ome_pixels(text, key, at), partial(_open_series, path, file, at))
        for at, other in enumerate(file.series)
        if at != index
        and (other.axes, other.dtype) == (series.axes, series.dtype)
        and not (key := other.keyframe).is_reduced
    ]
    return with_scenes(path, scan, series.name, candidates)


def _has_plain_pages(series: Any) -> bool:
    """Whether each page is a picture. tifffile stacks those of one size, which if in colour may be scenes."""
    key = series.keyframe
    if series.kind not in _PLAIN_KINDS or key.axes not in _PICTURE_AXES or key.samplesperpixel > 4:
        return False
    may_be_scenes = series.kind != "shaped" and key.samplesperpixel >= 3 and len(series.pages) <= _MOST_ALIKE_SCENES
    return series.axes in _PICTURE_AXES or may_be_scenes


def _candidate(file: TiffFile, key: Any, name: str, ome_element: str, open_scan: Callable[[], Scan]) -> Candidate:
    name = name or ("" if file.is_ome else key.description.partition("|")[0][:200])
    mpp = tiff_mpp(file.pages.first.description, key, ome_element)
    return Candidate(name, key.imagewidth, key.imagelength, mpp, open_scan)


def _open_series(path: Path, file: TiffFile, index: int) -> Scan:
    series = file.series[index]
    ome_element = ome_pixels(file.pages.first.description, series.keyframe, index)
    order = _channel_order(path, file, series, ome_element)
    stacks = [[level.pages[channel] for channel in order] for level in series.levels]
    if any(page is None for stack in stacks for page in stack):
        raise PlutoError(f"{path.name} is one of a set of files, and others are missing. Copy them all.")
    return _open_stacks(path, file, stacks, ome_element)


def _open_stacks(path: Path, file: TiffFile, stacks: list[list[Any]], ome_element: str = "") -> Scan:
    """A stack is a level: one page with every colour, or one for each."""
    key, text = stacks[0][0].keyframe, file.pages.first.description
    require_sample_type(path, key.dtype, is_colour=len(stacks[0]) > 1 or key.samplesperpixel >= 3)
    pages = [page for stack in stacks for page in stack]
    for page in pages:
        page.parent.filehandle.open()  # tifffile leaves the other files of a set closed.
        _require_decodable(path, page)

    colours = [tile_colours(stack[0]) for stack in stacks]
    stored = stored_levels(path, stacks, colours)
    cropped = without_padding(stored)
    has_doubtful_colours = any(each.was_misread for each in colours)
    kept = in_the_same_colours(cropped) if has_doubtful_colours else cropped
    levels, holed_levels = without_holes(kept, spreads=key.is_svs)
    # Scanners' own viewers, and so the annotations from them, ignore this tag.
    orientation = 1 if key.is_svs or file.is_philips or file.is_bif or file.is_ndpi else key.tags.valueof(274, 1)
    mpp, is_turned = tiff_mpp(text, key, ome_element), orientation in misread.STEPS

    def released() -> misread.Misread:
        found = {
            misread.COLOURS: has_doubtful_colours,
            misread.SCALE: [each.level for each in cropped] != [each.level for each in stored],
            misread.HOLES: bool(holed_levels()),
            misread.ORIENTATION: is_turned,
        }
        taken = released_tiff_mpp(text, key)
        size = (key.imagewidth, key.imagelength) if is_turned else None
        return misread.Misread(misread.causes_of(found), None if taken == mpp else taken, size, orientation)

    source = PixelSource(
        _files(pages),
        lambda: (*orientation_parts(orientation), *(part for page in pages for part in page_parts(page))),
        released_files=lambda: _files(stacks[0]),
    )
    levels = tuple(upright_level(level, orientation) for level in levels)
    return Scan(levels, source, mpp, key.iccprofile, misread=released)


def _first_pages(file: TiffFile) -> list[Any]:
    return [page.keyframe for page in file.pages[: 3 if file.pages.first.tags.get("XMP") else 1]]


def _area(key: Any) -> int:
    return key.imagewidth * key.imagelength


def _require_decodable(path: Path, page: Any) -> None:
    key = page.keyframe
    require_data(path, page)
    if key.compression not in TIFF.DECOMPRESSORS:
        raise unsupported(path, f"is compressed as {getattr(key.compression, 'name', key.compression)}")
    if key.photometric not in PHOTOMETRICS:
        raise unsupported(path, f"has colours of the kind {getattr(key.photometric, 'name', key.photometric)}")
    rows, columns = tile_grid(key)
    width, height = tile_size(key)
    is_raw = key.compression == COMPRESSION.NONE and not key.is_subsampled
    if len(page.dataoffsets) < rows * columns or (is_raw and width * height // 8 > page.parent.filehandle.size):
        raise too_few_tiles(path, key.imagewidth, key.imagelength)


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
    require_size(path, first.imagewidth, first.imagelength)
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


def require_data(path: Path, page: Any) -> None:
    require_size(path, page.keyframe.imagewidth, page.keyframe.imagelength)
    offsets, counts = page.dataoffsets, page.databytecounts
    if not offsets or len(offsets) != len(counts):
        raise cut_off(path)
    last = offsets.index(max(offsets))
    if offsets[last] + counts[last] > page.parent.filehandle.size:
        raise cut_off(path)


def _channel_order(path: Path, file: TiffFile, series: Any, ome_element: str) -> list[int]:
    """Which of a level's pages hold the picture."""
    key = series.keyframe
    plain = not file.is_ome or key.photometric != PHOTOMETRIC.MINISBLACK
    if plain and series.axes in _PICTURE_AXES and len(series.pages) == 1 and key.samplesperpixel <= 4:
        return [0]
    if "Z" in series.axes:
        raise focal_stack(path, series.shape[series.axes.index("Z")])
    if set(series.axes) - set("CYXS") or not (file.is_ome or file.is_imagej):
        raise not_brightfield(
            path, "a stack of pictures" if key.samplesperpixel >= 3 else "fluorescence channels or a stack of planes"
        )
    channels = re.split(r"<(?:\w+:)?Channel\s", ome_element)[1:]
    names = [attribute(channel, "Fluor") or attribute(channel, "Name") or "" for channel in channels]
    if any(attribute(channel, "ExcitationWavelength") for channel in channels):
        raise not_brightfield(path, "fluorescence channels")
    count = series.size // (key.imagewidth * key.imagelength)
    order = colour_order(path, names if len(names) == count else [""] * count)
    return order if len(series.pages) == count else [0]
