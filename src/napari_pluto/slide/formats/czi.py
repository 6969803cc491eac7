"""Brightfield Zeiss CZI. OpenSlide reads some, and Zeiss's own library the rest, such as those in JPEG XR."""

import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import openslide

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import cut_off, damaged_pixels, focal_stack, not_brightfield, require_size
from napari_pluto.slide.formats.channels import depth_shift, require_sample_type, to_bytes
from napari_pluto.slide.formats.resolution import believable_mpp, in_microns
from napari_pluto.slide.formats.stored_pixels import czi_parts, czi_pixel_type, is_whole_czi
from napari_pluto.slide.formats.vendors import open_vendor
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.misread import COLOURS, Misread, causes_of
from napari_pluto.slide.slide import Level, Scan, require_readable

_BGR24 = 3
_SAMPLE_TYPES = {"Bgr24": "u1", "Gray8": "u1", "Bgr48": "u2", "Gray16": "u2"}
_CACHE_BYTES = 100_000_000


def open_czi(path: Path) -> Scan:
    if not is_whole_czi(path):
        raise cut_off(path)
    source = PixelSource([path], partial(czi_parts, path))
    if czi_pixel_type(path) == _BGR24:  # Of 16 bits, OpenSlide keeps the upper eight, which a camera may leave empty.
        with suppress(openslide.OpenSlideError):
            return open_vendor(path, source)
    try:
        from pylibCZIrw import czi
    except ImportError as error:
        raise PlutoError(
            f"{path.name} is a Zeiss CZI of a kind that needs Zeiss's reader. Install that with: "
            'pip install "napari-pluto[czi]"'
        ) from error
    reader = czi.CziReader(str(path), cache_options=czi.CacheOptions(max_memory_usage=_CACHE_BYTES))
    _require_one_plane(path, reader)
    bounds, kind = reader.total_bounding_rectangle_no_pyramid, reader.pixel_types[0]
    require_size(path, bounds.w, bounds.h)
    require_sample_type(path, np.dtype(_SAMPLE_TYPES.get(kind, "f4")), is_colour=kind.startswith("Bgr"))
    level = partial(_level, path, reader, threading.Lock())
    downsamples = _downsamples(reader)
    shift = depth_shift(level(downsamples[-1], 8)) if kind == "Bgr48" else 8
    distances = ElementTree.fromstring(reader.raw_metadata).findall("Metadata/Scaling/Items/Distance")
    microns = {each.get("Id"): in_microns(each.findtext("Value"), "m") for each in distances}
    mpp = believable_mpp(microns.get("X"), microns.get("Y"))
    levels, misread = tuple(level(each, shift) for each in downsamples), Misread(causes_of({COLOURS: shift < 8}))
    return Scan(levels, source, mpp and round(mpp, 9), misread=lambda: misread)


def _require_one_plane(path: Path, reader: Any) -> None:
    counts = {axis: stop - start for axis, (start, stop) in reader.total_bounding_box.items() if axis not in "XY"}
    if counts["C"] > 1:
        raise not_brightfield(path, f"{counts['C']} channels, as a fluorescence scan does")
    if counts["Z"] > 1:
        raise focal_stack(path, counts["Z"])
    if max(counts.values()) > 1:
        raise not_brightfield(path, "a stack of times or views")


def _downsamples(reader: Any) -> list[int]:
    """Those of the stored pyramid. A subblock's own is only nearly a whole number."""
    found = set[int]()

    def note(_: int, block: Any) -> bool:
        size = block.physicalSize
        if max(size.w, size.h) >= 64:
            found.add(round(max(block.logicalRect.w, block.logicalRect.h) / max(size.w, size.h)))
        return True

    reader.enumerate_subblocks(note)
    kept = [1]
    # A small scene lacks the coarsest levels, and the library reduces what it has.
    for downsample in sorted(found):
        if downsample >= 1.5 * kept[-1]:
            kept.append(downsample)
    return kept


def _level(path: Path, reader: Any, turn: threading.Lock, downsample: int, shift: int) -> Level:
    bounds = reader.total_bounding_rectangle_no_pyramid

    def read(rows: slice, columns: slice) -> Pixels:
        width, height = columns.stop - columns.start, rows.stop - rows.start
        require_readable(width, height)
        left, top = bounds.x + columns.start * downsample, bounds.y + rows.start * downsample
        # The library rounds the size down in single precision, so the zoom is a hair above the level's.
        zoom = min(1.0, (1 + 1e-6) / downsample)
        with turn, damaged_pixels(path):
            samples = reader.read(
                (left, top, width * downsample, height * downsample), zoom=zoom, background_pixel=(1, 1, 1)
            )
        return np.broadcast_to(to_bytes(samples, shift)[:height, :width, ::-1], (height, width, 3)).copy()

    return Level(max(1, round(bounds.w / downsample)), max(1, round(bounds.h / downsample)), read)
