"""Finding the slides and images under a folder, at any depth, without holding their names."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tifffile import TiffFile

from napari_pluto.errors import PlutoError
from napari_pluto.slide.listing import ListedSlide, list_slides
from napari_pluto.slide.opening import SUFFIXES, is_zarr
from napari_pluto.slide.vendors import hamamatsu_parts
from pluto_training.tile_folders import PICTURE_SUFFIXES

MAX_DEPTH = 64
_TIFFS = (".tif", ".tiff")
_MAX_IMAGE_TIFF_PX = 4096
_ANNOTATION_SUFFIXES = (".geojson", ".xml", ".json", ".geojson.gz")
_LABEL_FOLDERS = ("instances", "classes", "reviewed", "masks", "labels")
"""Beside `images`, these hold pictures that are no tissue."""


@dataclass(frozen=True)
class Found:
    path: Path
    is_image: bool
    mpp: float | None = None
    annotations: Path | None = None


def find_tissue_files(path: Path, left_out: Collection[Path] = ()) -> Iterator[Found]:
    """`path` is a slide, an image, a CSV list or a folder. The folders `left_out` are resolved paths."""
    if not path.exists():
        raise PlutoError(f"{path} does not exist. Give slides, or folders of slides or images.")
    if path.is_dir():
        yield from _walk(path, left_out, ())
    else:
        yield from map(_found, list_slides([path]))


def _walk(folder: Path, left_out: Collection[Path], above: tuple[Path, ...]) -> Iterator[Found]:
    real = folder.resolve()
    if real in above or real in left_out:  # A link may lead back up.
        return
    if len(above) > MAX_DEPTH:
        raise PlutoError(f"{folder} lies more than {MAX_DEPTH} folders deep. Give a folder nearer to it.")
    if is_zarr(folder):
        yield _found(ListedSlide(folder))
        return
    if os.access(folder / "Slidedat.ini", os.F_OK):  # An MRXS slide's own folder.
        return
    may_hold_slides, inner, parts = False, [], _parts_of_slides(folder)
    for path in _entries(folder):
        if path.is_dir():
            inner.append(path)
        elif not _is_image(path):
            may_hold_slides |= path.suffix.lower() in ("", *SUFFIXES)
        elif path not in parts:
            yield Found(path, is_image=True)
    if may_hold_slides:
        with suppress(PlutoError):
            own = (each for each in list_slides([folder]) if each.path == folder or each.path.is_file())
            # A DICOM slide in a folder below is found there.
            yield from (
                _found(each) for each in own if folder in (each.path, each.path.parent) and not _is_image(each.path)
            )
    has_images = any(path.name.lower() == "images" for path in inner)
    for path in inner:
        if not (has_images and path.name.lower() in _LABEL_FOLDERS):
            yield from _walk(path, left_out, (*above, real))


def _entries(folder: Path) -> Iterator[Path]:
    """Unlike pathlib, this lists a name at a time. A folder that may not be read is passed over."""
    with suppress(PermissionError), os.scandir(folder) as entries:
        yield from (Path(entry.path) for entry in entries if not entry.name.startswith((".", "__MACOSX", "@eaDir")))


def _parts_of_slides(folder: Path) -> set[Path]:
    """An old Hamamatsu slide's pixels are JPEG files beside it."""
    parts: set[Path] = set()
    for path in _entries(folder):
        if path.suffix.lower() in (".vms", ".vmu"):
            with suppress(OSError):
                parts.update(hamamatsu_parts(path))
    return parts


def _is_image(path: Path) -> bool:
    """A TIFF may be either. A slide's is large, or cut into tiles."""
    if path.suffix.lower() in _TIFFS:
        with suppress(Exception), TiffFile(path) as file:  # Opening a damaged one will say what is wrong.
            return not file.pages.first.is_tiled and max(file.pages.first.shape) <= _MAX_IMAGE_TIFF_PX
        return False
    return path.suffix.lower() in PICTURE_SUFFIXES


def _found(slide: ListedSlide) -> Found:
    return Found(slide.path, _is_image(slide.path), slide.mpp, _annotations_of(slide.path))


def _annotations_of(slide: Path) -> Path | None:
    folders = slide.parent, slide.parent / "annotations"
    names = [
        stem + suffix
        for stem in (slide.stem, slide.name)
        for each in _ANNOTATION_SUFFIXES
        for suffix in (each, each.upper())
    ]
    return next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)
