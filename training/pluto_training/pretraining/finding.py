"""Finding the slides and images under a folder, at any depth, without holding their names."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.slide.listing import ListedSlide, list_slides
from napari_pluto.slide.opening import SUFFIXES, is_zarr
from pluto_training.tile_folders import PICTURE_SUFFIXES

MAX_DEPTH = 64
_TIFFS = (".tif", ".tiff")
_MAX_IMAGE_TIFF_BYTES = 4 << 20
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
    may_hold_slides, inner = False, []
    # What cannot be listed is passed over, as is an MRXS slide's own folder.
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in () if (folder / "Slidedat.ini").exists() else entries:
            if entry.name.startswith((".", "__MACOSX", "@eaDir")):
                continue
            path = Path(entry.path)
            if entry.is_dir():
                inner.append(path)
            elif _is_image(path):
                yield Found(path, is_image=True)
            else:
                may_hold_slides |= path.suffix.lower() in ("", *SUFFIXES)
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


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in _TIFFS:
        return path.is_file() and path.stat().st_size <= _MAX_IMAGE_TIFF_BYTES and not _annotations_of(path)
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
