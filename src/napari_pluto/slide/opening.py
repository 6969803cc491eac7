"""From a path to a `Slide`, or to one line on why not."""

import os
from functools import partial
from pathlib import Path

import openslide
from PIL import Image, UnidentifiedImageError

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.faults import CONVERT, require_pyramid, require_size, unopenable, unsupported
from napari_pluto.slide.formats.channels import brightfield_only
from napari_pluto.slide.formats.czi import open_czi
from napari_pluto.slide.formats.dicom import dicom_series, is_dicom, open_dicom
from napari_pluto.slide.formats.picture import array_level, decoded_parts, open_picture
from napari_pluto.slide.formats.tiff.opening import open_tiff
from napari_pluto.slide.formats.tiff.vendors import open_vendor_tiff
from napari_pluto.slide.formats.vendors import open_hamamatsu_set, open_mirax, open_vendor
from napari_pluto.slide.identity import PixelSource, whole_file
from napari_pluto.slide.overview import with_cached_overview
from napari_pluto.slide.slide import Scan, Slide

SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".scn", ".bif", ".ndpi", ".avs"),
    *(".dcm", ".mrxs", ".vms", ".vmu", ".svslide", ".czi", ".zarr", ".png", ".jpg", ".jpeg"),
)
_WITH_ITS_SOFTWARE = "Convert it to SVS or TIFF with the scanner's own software."
_AS_A_PICTURE = "Convert it to a TIFF or a PNG with a photo editor."
UNREAD_SLIDES = {
    ".vsi": ("an Olympus VSI slide", CONVERT),
    **dict.fromkeys((".isyntax", ".i2syntax"), ("a Philips iSyntax slide", "Convert it to TIFF, as isyntax2raw does.")),
    ".kfb": ("a KFBIO slide", _WITH_ITS_SOFTWARE),
    ".sdpc": ("an SQRAY slide", _WITH_ITS_SOFTWARE),
    ".tmap": ("a UNIC slide", _WITH_ITS_SOFTWARE),
    **dict.fromkeys((".mds", ".mdsx"), ("a Motic slide", _WITH_ITS_SOFTWARE)),
    ".nd2": ("a Nikon ND2 image", CONVERT),
    ".lif": ("a Leica LIF image", CONVERT),
    ".zvi": ("a Zeiss ZVI image", CONVERT),
    **dict.fromkeys((".oib", ".oir"), ("an Olympus confocal image", CONVERT)),
    ".ims": ("an Imaris image", CONVERT),
}
"""By suffix: what it is, and the way round. A folder's are listed with its slides, so that none goes missing."""
_UNREAD = UNREAD_SLIDES | {
    ".ets": ("a part of an Olympus VSI slide", CONVERT),
    ".ndpis": ("a set of Hamamatsu fluorescence channels", "Give a brightfield .ndpi."),
    ".afi": ("a set of Aperio fluorescence channels", "Give a brightfield .svs."),
    **dict.fromkeys((".dzi", ".szi"), ("a Deep Zoom pyramid", "Give the slide that it was made from.")),
    **dict.fromkeys((".zip", ".ozx"), ("a zip archive", "Unpack it, and give the slide inside.")),
    **dict.fromkeys((".heic", ".heif"), ("a HEIF photograph", _AS_A_PICTURE)),
    **dict.fromkeys((".dng", ".nef", ".cr2", ".cr3", ".arw"), ("a camera's raw file", _AS_A_PICTURE)),
}
_CZI_MARK = b"ZISRAWFILE"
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
        require_size(path, scan.levels[0].width, scan.levels[0].height)
        require_pyramid(path, scan.levels[-1].width, scan.levels[-1].height)
        levels = brightfield_only(path, scan.levels)
    except PlutoError:
        raise
    except PermissionError as error:
        raise PlutoError(f"{error.filename or path} may not be read. Ask for permission to read it.") from error
    except UnidentifiedImageError as error:
        raise PlutoError(f"{path.name} is not an image in a known format. Give one of: {' '.join(SUFFIXES)}") from error
    except (Image.DecompressionBombError, MemoryError) as error:
        raise PlutoError(f"{path.name} is too large to unpack in one piece. Convert it to a tiled TIFF.") from error
    except Exception as error:  # A parser may raise anything.
        raise unopenable(path, error) from error
    profile = scan.icc_profile if scan.icc_profile and scan.icc_profile[16:20] == b"RGB " else None
    if scan.warning:
        progress.warn(scan.warning)
    slide = Slide(path, scan.source, scan.mpp, levels, profile, scan.origin, misread=scan.misread)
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
    if unread := _UNREAD.get(path.suffix.lower()):  # Some are TIFFs, of which only a preview would be read.
        raise unsupported(path, f"is {unread[0]}", unread[1])
    with path.open("rb") as file:
        start = file.read(len(_CZI_MARK))
    if not path.stat().st_size and path.suffix.lower() != ".mrxs":
        raise PlutoError(f"{path.name} is empty, so it is not an image. Copy it again.")
    if path.suffix.lower() == ".mrxs":
        return open_mirax(path)
    if path.suffix.lower() in (".vms", ".vmu"):
        return open_hamamatsu_set(path)
    if is_dicom(path):
        return open_dicom(path)
    if start == _CZI_MARK:
        return open_czi(path)
    vendor = openslide.OpenSlide.detect_format(path)
    if start[:4] not in _TIFF_MARKS:
        return open_vendor(path, PixelSource([path], lambda: [whole_file(path)])) if vendor else open_picture(path)
    return open_tiff(path) if vendor in _PLAIN_TIFFS else open_vendor_tiff(path, str(vendor))
