"""From a path to a `Slide`, or to one line on why not."""

import os
from functools import partial
from pathlib import Path

import openslide
from PIL import UnidentifiedImageError

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import checked_mpp
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.formats.dicom import dicom_series, is_dicom, open_dicom
from napari_pluto.slide.formats.picture import array_level, decoded_parts, open_picture
from napari_pluto.slide.formats.stored_pixels import czi_parts, vendor_tiff_parts
from napari_pluto.slide.formats.tiff import open_tiff, require_whole_tiff
from napari_pluto.slide.formats.vendors import open_hamamatsu_set, open_mirax, open_vendor
from napari_pluto.slide.identity import PixelSource, whole_file
from napari_pluto.slide.overview import with_cached_overview
from napari_pluto.slide.slide import Scan, Slide

SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".scn", ".bif", ".ndpi", ".avs"),
    *(".dcm", ".mrxs", ".vms", ".vmu", ".svslide", ".czi", ".zarr", ".png", ".jpg", ".jpeg"),
)
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zattrs")
# These are plain grids of tiles, which we decode faster ourselves.
_PLAIN_TIFFS = (None, "aperio", "philips", "generic-tiff")


def open_slide(path: str | os.PathLike[str], mpp: float | None = None, *, progress: Progress = SILENT) -> Slide:
    """Open a slide's file, or its folder. `mpp`, in microns a pixel, overrides what the slide says."""
    path = Path(path).expanduser().absolute()
    try:
        if not path.exists():
            raise PlutoError(f"{path} does not exist. Give the path of a slide.")
        if path.name in _ZARR_MARKS:  # All that a file dialog can pick of a folder.
            path = path.parent
        if path.name == "..":
            path = path.resolve()
        scan = _open_folder(path) if path.is_dir() else _open_file(path)
    except PlutoError:
        raise
    except PermissionError as error:
        raise PlutoError(f"{error.filename or path} may not be read. Ask for permission to read it.") from error
    except UnidentifiedImageError as error:
        raise PlutoError(f"{path.name} is not an image in a known format. Give one of: {' '.join(SUFFIXES)}") from error
    except Exception as error:  # A parser that meets a damaged file may raise anything.
        raise PlutoError(f"{path.name} is cut off or damaged ({one_line(error)}). Copy it again.") from error
    profile = scan.icc_profile if scan.icc_profile and scan.icc_profile[16:20] == b"RGB " else None
    if scan.warning:
        progress.warn(scan.warning)
    slide = Slide(path, scan.source, scan.mpp, scan.levels, profile, scan.origin)
    return with_cached_overview(slide if mpp is None else slide.with_mpp(mpp))


def array_slide(pixels: Pixels, mpp: float, name: str) -> Slide:
    level = array_level(pixels)
    return Slide(Path(name), PixelSource([], partial(decoded_parts, level)), checked_mpp(mpp), (level,))


def is_zarr(folder: Path) -> bool:
    return folder.suffix.lower() == ".zarr" or any(os.access(folder / mark, os.F_OK) for mark in _ZARR_MARKS)


def _open_folder(path: Path) -> Scan:
    if is_zarr(path):
        from napari_pluto.slide.formats.ome_zarr import open_zarr  # zarr is slow to import.

        return open_zarr(path)
    if dicom_series(path):
        return open_dicom(path)
    if (path / "Slidedat.ini").is_file():
        raise PlutoError(f"{path} is the folder of an MRXS slide. Give the file {path.name}.mrxs beside it.")
    raise PlutoError(f"{path} is a folder, and neither DICOM nor OME-Zarr. Give the path of a slide file.")


def _open_file(path: Path) -> Scan:
    if not path.is_file():
        raise PlutoError(f"{path} is not a file. Give the path of a slide.")
    with path.open("rb") as file:
        is_tiff = file.read(4) in _TIFF_MARKS
    if not path.stat().st_size and path.suffix.lower() != ".mrxs":
        raise PlutoError(f"{path.name} is empty, so it is not an image. Copy it again.")
    if path.suffix.lower() == ".mrxs":
        return open_mirax(path)
    if path.suffix.lower() in (".vms", ".vmu"):
        return open_hamamatsu_set(path)
    if is_dicom(path):
        return open_dicom(path)
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor == "zeiss":
        return open_vendor(path, PixelSource([path], partial(czi_parts, path)))
    if not is_tiff:
        return open_vendor(path, PixelSource([path], lambda: [whole_file(path)])) if vendor else open_picture(path)
    if vendor in _PLAIN_TIFFS:
        return open_tiff(path)
    require_whole_tiff(path)
    try:
        return open_vendor(path, PixelSource([path], partial(vendor_tiff_parts, path, str(vendor))))
    except openslide.OpenSlideError:  # It refuses some sound files, such as NDPI in JPEG XR and some BIF.
        return open_tiff(path)
