"""A slide's tissue: a mask that is stretched over the whole slide, its outline, and its file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from skimage.measure import find_contours

from napari_pluto.arrays import Mask
from napari_pluto.atomic import replacing
from napari_pluto.errors import damaged
from napari_pluto.versioned import refuse_newer

FORMAT_VERSION = 1
_VERSION_KEY = "napari_pluto.format_version"
_MAX_SIDE = 8192
_TOLERANCE_SQUARES = 0.35
"""Traced outlines are at least 0.707 squares apart, so simplifying them by this much cannot make two cross."""


@dataclass(frozen=True, eq=False)
class Tissue:
    mask: Mask
    """(rows, columns), of any size: its corners are the slide's."""
    width: int
    height: int
    mpp: float
    is_corrected: bool

    @cached_property
    def area_mm2(self) -> float:
        return np.count_nonzero(self.mask) / self.mask.size * self.width * self.height * (self.mpp / 1000) ** 2

    @cached_property
    def region(self) -> shapely.MultiPolygon:
        """In level-0 pixels; valid, and empty if there is no tissue."""
        size = self.mask.shape[::-1]
        # Carried on past the slide and cut back, so that no corner of the slide is rounded off.
        contours = find_contours(np.pad(np.pad(self.mask, 1, "edge"), 1), 0.5)
        lines = [shapely.linestrings((contour[:, ::-1] - 1.5).clip(0, size)) for contour in contours]
        points, owners = shapely.get_coordinates(
            shapely.simplify(lines, _TOLERANCE_SQUARES, preserve_topology=False), return_index=True
        )
        if not len(points):
            return shapely.MultiPolygon()
        return _nested(shapely.linearrings(points / size * [self.width, self.height], indices=owners))


def _nested(rings: NDArray[np.object_]) -> shapely.MultiPolygon:
    """Give each hole to the smallest shell around it. shapely's build_area takes a minute over a smear's specks."""
    is_shell = shapely.is_ccw(rings)
    shells, holes = rings[is_shell], rings[~is_shell]
    filled = shapely.polygons(shells)
    around, inside = shapely.STRtree(shapely.get_point(holes, 0)).query(filled, "contains")
    smallest_first = np.argsort(shapely.area(filled)[around])
    _, firsts = np.unique(inside[smallest_first], return_index=True)
    owners = np.concatenate([np.arange(len(shells)), around[smallest_first][firsts]])
    order = np.argsort(owners, kind="stable")
    return shapely.multipolygons(shapely.polygons(np.concatenate([shells, holes])[order], indices=owners[order]))


def correction_path(slide_folder: Path) -> Path:
    return slide_folder / "tissue" / "corrected.png"


def detection_path(slide_folder: Path, mpp: float, detector_version: int) -> Path:
    return slide_folder / "tissue" / f"detected-v{detector_version}-{mpp!r}mpp.png"


def write_mask(path: Path, mask: Mask) -> None:
    text = PngInfo()
    text.add_text(_VERSION_KEY, str(FORMAT_VERSION))
    with replacing(path) as scratch:
        Image.fromarray(mask).save(scratch, "PNG", pnginfo=text, compress_level=1)


def read_mask(path: Path) -> Mask:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            refuse_newer(path, int(image.info.get(_VERSION_KEY, FORMAT_VERSION)), FORMAT_VERSION)
            if _VERSION_KEY not in image.info or image.mode != "1" or max(image.size) > _MAX_SIDE:
                raise ValueError("it is not a tissue mask")
            return np.asarray(image.convert("L")) > 0
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise damaged(path, error, "Delete it to use the detected tissue.") from error
