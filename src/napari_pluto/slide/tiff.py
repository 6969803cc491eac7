"""SVS and other TIFF slides, read lazily through tiffslide's zarr arrays."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tifffile import PHOTOMETRIC, RESUNIT, TiffFile
from tiffslide import TiffSlide

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import MPP_RANGE
from napari_pluto.slide.picture import not_brightfield, on_white, open_picture
from napari_pluto.slide.slide import Level


def open_tiff(path: Path) -> tuple[tuple[Level, ...], float | None]:
    """The levels and the mpp."""
    # An open file, because tiffslide would take some characters of a path for a URL's or a pattern's.
    slide = TiffSlide(path.open("rb"))
    if not slide.ts_tifffile.pages:
        raise _cut_off(path)
    page = slide.ts_tifffile.pages.first
    if isinstance(text := page.tags.valueof("ImageDescription"), bytes):
        # Vendors' text has stray bytes, at which tiffslide would stop.
        page.description = text.decode("ascii", "replace")
    _require_whole(slide.ts_tifffile, path)
    try:
        properties = slide.properties
    except NotImplementedError as error:
        if slide.ts_tifffile.series[0].axes == "SYX":  # RGB, stored one colour after another.
            return open_picture(path), _tagged_mpp(slide.ts_tifffile)
        raise not_brightfield(path) from error
    series = slide.ts_tifffile.series[properties["tiffslide.series-index"]]
    if series.dtype != np.uint8 or series.axes == "CYX":
        raise not_brightfield(path)
    mpp = _believable_mpp(properties.get("tiffslide.mpp-x"), properties.get("tiffslide.mpp-y"))
    if series.keyframe.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
        return open_picture(path), mpp
    levels = (
        Level(width, height, partial(_read, slide, path, index))
        for index, (width, height) in enumerate(slide.level_dimensions)
    )
    return tuple(levels), mpp


def _read(slide: TiffSlide, path: Path, level: int, rows: slice, columns: slice) -> Pixels:
    # read_region takes a level-0 corner and rounds it down, so aim at the middle of the first pixel.
    downsample = slide.level_downsamples[level]
    corner = (int((columns.start + 0.5) * downsample), int((rows.start + 0.5) * downsample))
    try:
        pixels = slide.read_region(corner, level, (columns.stop - columns.start, rows.stop - rows.start), as_array=True)
    except Exception as error:  # Every codec has errors of its own.
        raise PlutoError(f"{path.name} has damaged pixel data ({one_line(error)}). Copy it again.") from error
    return on_white(Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels))


def _require_whole(file: TiffFile, path: Path) -> None:
    pages = [page for series in file.series for level in series.levels for page in level.pages if page is not None]
    ends = [np.add(page.dataoffsets, page.databytecounts).max() for page in pages]
    if not ends or max(ends) > file.filehandle.size:
        raise _cut_off(path)


def _cut_off(path: Path) -> PlutoError:
    return PlutoError(f"{path.name} is cut off: part of the file is missing. Copy it again.")


def _tagged_mpp(file: TiffFile) -> float | None:
    page = file.pages.first
    microns = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 10_000}.get(RESUNIT(page.resolutionunit), 0)
    return _believable_mpp(*(microns / pixels if pixels else None for pixels in page.resolution))


def _believable_mpp(mpp: Any, mpp_down: Any) -> float | None:
    if not isinstance(mpp, int | float) or not MPP_RANGE[0] <= mpp <= MPP_RANGE[1]:
        return None
    if isinstance(mpp_down, int | float) and abs(mpp_down - mpp) > 0.02 * mpp:
        return None  # No one number describes oblong pixels.
    # Editors and document scanners write 600 or 1,200 dpi, which no microscope gives.
    dpi = 25_400 / mpp
    return None if dpi < 5000 and abs(dpi - round(dpi, -2)) < 0.01 else float(mpp)
