"""Finding the slides and images under a folder, at any depth, without holding their names."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tifffile import TiffFile

from napari_pluto.errors import PlutoError
from napari_pluto.slide.formats.dicom import dicom_series, is_dicom
from napari_pluto.slide.formats.vendors import hamamatsu_parts
from napari_pluto.slide.listing import ListedSlide, list_slides
from napari_pluto.slide.opening import SUFFIXES, is_zarr
from pluto_training.common.reporter import METRICS_FILE, PICTURES_DIR
from pluto_training.tiles.folders import PICTURE_SUFFIXES

MAX_DEPTH = 64
_TIFFS = (".tif", ".tiff")
_MAX_IMAGE_TIFF_PX = 4096
_ANNOTATION_SUFFIXES = (".geojson", ".xml", ".json", ".geojson.gz")
_LABEL_FOLDERS = ("instances", "classes", "reviewed", "masks", "labels")
"""In a data set, these folders lie beside `images` and hold labels, not tissue."""


@dataclass(frozen=True)
class TissueFile:
    path: Path
    is_image: bool
    mpp: float | None = None
    annotations: Path | None = None

    @property
    def real_path(self) -> Path:
        return Path(os.path.realpath(self.path))  # Unlike `resolve`, it bears a link that leads to itself.


def find_tissue_files(path: Path, left_out: Path | None = None) -> Iterator[TissueFile]:
    """`path` is a slide, an image, a CSV list or a folder. The folder `left_out` is a resolved path."""
    if not path.exists():
        raise PlutoError(f"{path} does not exist. Give slides, or folders of slides or images.")
    if path.is_dir():
        yield from _walk(path, left_out, ())
    else:
        yield from (_found(each) for each in list_slides([path]) if not _is_within(each.path.resolve(), left_out))


def _walk(folder: Path, left_out: Path | None, above: tuple[Path, ...]) -> Iterator[TissueFile]:
    real = folder.resolve()
    if real in above or _is_within(real, left_out):  # A link may lead back up.
        return
    if len(above) > MAX_DEPTH:
        raise PlutoError(f"{folder} lies more than {MAX_DEPTH} folders deep. Give a folder nearer to it.")
    if not os.access(folder, os.R_OK | os.X_OK):
        warnings.warn(f"{folder} may not be read, so it is skipped.", stacklevel=1)
        return
    if is_zarr(folder):
        yield _found(ListedSlide(folder))
        return
    if os.access(folder / "Slidedat.ini", os.F_OK):  # An MRXS slide's own folder.
        return
    has_dicom, inner, parts = False, [], _parts_of_slides(folder)
    for path in _entries(folder):
        suffix = path.suffix.lower()
        if os.path.isdir(path):  # noqa: PTH112 - pathlib's raises where a link leads into a closed folder.
            inner.append(path)
        elif _is_image(path):
            if path not in parts:
                yield TissueFile(path, is_image=True)
        elif suffix == ".dcm" or is_dicom(path):
            has_dicom = True
        elif suffix in SUFFIXES:
            yield _found(ListedSlide(path))
    for files in dicom_series(folder) if has_dicom else ():
        yield _found(ListedSlide(files[0]))
    no_tissue = _LABEL_FOLDERS if any(path.name.lower() == "images" for path in inner) else ()
    is_run = os.access(folder / METRICS_FILE, os.F_OK)
    for path in inner:
        if path.name.lower() not in no_tissue and not (is_run and path.name == PICTURES_DIR):
            yield from _walk(path, left_out, (*above, real))


def _is_within(path: Path, folder: Path | None) -> bool:
    return folder is not None and path.is_relative_to(folder)


def _entries(folder: Path) -> Iterator[Path]:
    """Unlike pathlib, this does not hold a whole folder's names in memory."""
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
    """A TIFF may be a slide or a plain image. It counts as a slide if it is large or tiled."""
    if path.suffix.lower() in _TIFFS:
        with suppress(Exception), TiffFile(path) as file:  # Opening a damaged one will say what is wrong.
            return not file.pages.first.is_tiled and max(file.pages.first.shape) <= _MAX_IMAGE_TIFF_PX
        return False
    return path.suffix.lower() in PICTURE_SUFFIXES


def _found(slide: ListedSlide) -> TissueFile:
    return TissueFile(slide.path, _is_image(slide.path), slide.mpp, _annotations_of(slide.path))


def _annotations_of(slide: Path) -> Path | None:
    folders = slide.parent, slide.parent / "annotations"
    names = [
        stem + suffix
        for stem in (slide.stem, slide.name)
        for each in _ANNOTATION_SUFFIXES
        for suffix in (each, each.upper())
    ]
    return next(filter(os.path.isfile, (folder / name for folder in folders for name in names)), None)
