"""A slide's tissue: a mask that is stretched over the whole slide, its outline, and its file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from skimage.measure import find_contours

from napari_pluto.arrays import Mask
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line

FORMAT_VERSION = 1
_VERSION_KEY = "napari_pluto.format_version"
_MAX_SIDE = 8192
_TOLERANCE_CELLS = 0.48
_BORDER_CELLS = 3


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
        rows, columns = self.mask.shape
        # Carried on past the slide and cut back, so that no corner of the slide is rounded off.
        padded = np.pad(np.pad(self.mask, _BORDER_CELLS, "edge"), 1)
        rings = [ring[:, ::-1] - _BORDER_CELLS - 0.5 for ring in find_contours(padded, 0.5)]
        area = shapely.build_area(shapely.MultiLineString(rings))
        area = shapely.make_valid(area.simplify(_TOLERANCE_CELLS), method="structure", keep_collapsed=False)
        area = shapely.transform(area, lambda points: points * [self.width, self.height] / [columns, rows])
        parts = shapely.get_parts(area.intersection(shapely.box(0, 0, self.width, self.height)))
        return shapely.MultiPolygon([part for part in parts if part.area > 0])


def correction_path(root: Path, slide_fingerprint: str) -> Path:
    return root / slide_fingerprint[:16] / "tissue" / "corrected.png"


def detection_path(root: Path, slide_fingerprint: str, mpp: float, detector_version: int) -> Path:
    return correction_path(root, slide_fingerprint).with_name(f"detected-v{detector_version}-{mpp!r}mpp.png")


def write_mask(path: Path, mask: Mask) -> None:
    text = PngInfo()
    text.add_text(_VERSION_KEY, str(FORMAT_VERSION))
    with replacing(path) as scratch:
        Image.fromarray(mask).save(scratch, "PNG", pnginfo=text, compress_level=1)


def read_mask(path: Path) -> Mask:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            if int(image.info.get(_VERSION_KEY, FORMAT_VERSION)) > FORMAT_VERSION:
                raise PlutoError(f"{path} is from a newer napari-pluto. Upgrade to use it.")
            if _VERSION_KEY not in image.info or image.mode != "1" or max(image.size) > _MAX_SIDE:
                raise ValueError("it is not a tissue mask")
            return np.asarray(image.convert("L")) > 0
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise PlutoError(f"{path} is damaged ({one_line(error)}). Delete it to use the detected tissue.") from error
