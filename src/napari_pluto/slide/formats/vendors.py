"""The formats that only OpenSlide lays out rightly, cropped to the scanned area as QuPath crops them."""

import math
import re
from collections.abc import Callable, Container
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.slide.faults import damaged_pixels, focal_stack, not_brightfield, require_size
from napari_pluto.slide.formats.colours import from_ycbcr
from napari_pluto.slide.formats.picture import on_white, require_end_mark
from napari_pluto.slide.formats.reduced_levels import Size, from_finer
from napari_pluto.slide.formats.resolution import believable_mpp, in_microns
from napari_pluto.slide.formats.stored_pixels import mirax_parts
from napari_pluto.slide.identity import PixelSource, described, whole_file
from napari_pluto.slide.misread import COLOURS, HOLES, SCALE, Misread, causes_of
from napari_pluto.slide.slide import Level, Scan, require_readable

RGB_CALLED_YCBCR = "has RGB tiles that its tags call YCbCr"
_PROBE_STEP = 128
"""Half of the smallest tile that scanners write."""
_MOST_SEARCHED_PIXELS = 4_000_000
_MOST_MIRAX_IMAGES = 16_000_000


def open_vendor(
    path: Path,
    source: PixelSource,
    is_ycbcr: Callable[[Size], bool] = lambda size: False,
    unpadded: Callable[[Size], Size | None] = lambda size: size,
    left_out: Container[int] = (),
) -> Scan:
    """Both functions take a level's size as OpenSlide has it.

    They say whether OpenSlide gives its YCbCr for RGB, and how much of it shows the slide, if it is of any use.
    `left_out` has the indices of levels that it cannot read.
    """
    slide = openslide.OpenSlide(path)
    properties = dict(slide.properties)
    whole = {"x": 0, "y": 0, "width": slide.dimensions[0], "height": slide.dimensions[1]}
    left, top, width, height = (int(properties.get(f"openslide.bounds-{key}", whole[key])) for key in whole)
    require_size(path, width, height)
    bounds, levels = Box(left, top, left + width, top + height), list[_VendorLevel]()
    for index, (stored, downsample) in enumerate(zip(slide.level_dimensions, slide.level_downsamples, strict=True)):
        bounded = max(1, round(width / downsample)), max(1, round(height / downsample))
        size = unpadded(stored) if (width, height) == slide.dimensions else bounded
        if size and index not in left_out:
            finer = levels[-1].level if levels else None
            levels.append(_VendorLevel(path, slide, index, bounds, size, is_ycbcr(stored), finer))

    def misread() -> Misread:
        found = {
            COLOURS: any(map(is_ycbcr, slide.level_dimensions)),
            SCALE: any(unpadded(size) != size for size in slide.level_dimensions),
            HOLES: properties["openslide.vendor"] != "hamamatsu" and any(each.has_holes() for each in levels[1:]),
        }
        return Misread(causes_of(found))

    mpp = believable_mpp(*(in_microns(properties.get(f"openslide.mpp-{axis}")) for axis in "xy"))
    profile = slide.color_profile.tobytes() if slide.color_profile else None
    return Scan(tuple(each.level for each in levels), source, mpp, profile, (left, top), misread=misread)


class _VendorLevel:
    def __init__(
        self,
        path: Path,
        slide: openslide.OpenSlide,
        index: int,
        bounds: Box,
        size: Size,
        is_ycbcr: bool,
        finer: Level | None,
    ) -> None:
        self._path, self._slide, self._index, self._bounds = path, slide, index, bounds
        self._size, self._is_ycbcr, self._finer = size, is_ycbcr, finer
        self._is_padded = (
            bounds[2:] == slide.dimensions and not any(bounds[:2]) and size != slide.level_dimensions[index]
        )
        self._downsample = slide.level_downsamples[index]
        self.level = Level(*size, self._read)

    def has_holes(self) -> bool:
        """Only a level that is quick to read is searched."""
        box = Box(0, 0, *self._size)
        return box.width * box.height <= _MOST_SEARCHED_PIXELS and self._lacks_pixels(self._region(box), box, 1)

    def _read(self, rows: slice, columns: slice) -> Pixels:
        box = Box(columns.start, rows.start, columns.stop, rows.stop)
        image = self._region(box)
        if self._is_ycbcr:
            converted = Image.fromarray(from_ycbcr(np.asarray(image)[..., :3]))
            image = Image.merge("RGBA", (*converted.split(), image.getchannel("A")))
        if self._finer and self._lacks_pixels(image, box):
            beneath = Image.fromarray(from_finer(self._finer, self._size, box)).convert("RGBA")
            image = Image.alpha_composite(beneath, image)
        return on_white(image)

    def _region(self, box: Box) -> Image.Image:
        size, downsample = (int(box.width), int(box.height)), self._downsample
        require_readable(*size)
        left, top = (_aligned(int(edge), downsample) if self._is_padded else int(edge) for edge in (box.left, box.top))
        corner = int(self._bounds.left) + round(left * downsample), int(self._bounds.top) + round(top * downsample)
        with damaged_pixels(self._path):
            image = self._slide.read_region(corner, self._index, (int(box.right) - left, int(box.bottom) - top))
        return image if image.size == size else image.crop((int(box.left) - left, int(box.top) - top, *image.size))

    def _lacks_pixels(self, image: Image.Image, box: Box, least_share: float = 0) -> bool:
        """Whether level 0 has pixels amid the empty part of any square. Where it has none, asking costs little."""
        if (alpha := np.asarray(image.getchannel("A"))).all():
            return False
        step, bounds = min(_PROBE_STEP, max(8, max(self._size) // 8)), self._bounds
        for top, left in product(range(0, image.height, step), range(0, image.width, step)):
            is_empty = alpha[top : top + step, left : left + step] == 0
            if (rows := np.flatnonzero(is_empty.any(axis=1))).size and is_empty.sum() >= least_share * step**2:
                columns = np.flatnonzero(is_empty[row := rows[len(rows) // 2]])
                x = bounds.left + (box.left + left + columns[len(columns) // 2] + 0.5) * bounds.width / self._size[0]
                y = bounds.top + (box.top + top + row + 0.5) * bounds.height / self._size[1]
                with damaged_pixels(self._path):
                    if self._slide.read_region((int(x), int(y)), 0, (1, 1)).getbbox():
                        return True
        return False


def _aligned(edge: int, downsample: float) -> int:
    """A nearby earlier edge that falls on a pixel of level 0. From any other, OpenSlide blurs what it reads."""
    return min(range(edge, max(-1, edge - 64), -1), key=lambda at: round(abs(math.remainder(at * downsample, 1)), 2))


def open_mirax(path: Path) -> Scan:
    """The .mrxs file is only a thumbnail: the slide is in the folder of the same name."""
    folder = path.with_suffix("")
    if not (folder / "Slidedat.ini").is_file():
        raise PlutoError(f"{path.name} is without its folder {folder.name}, which holds the pixels. Copy both.")
    text = _text(folder / "Slidedat.ini")
    if re.search(r"^SLIDE_TYPE\s*=.*FLUOR", text, re.MULTILINE):
        raise not_brightfield(path, "fluorescence channels")
    if focus := re.search(r"^(HIER_\d+)_NAME\s*=\s*Microscope focus level", text, re.MULTILINE):
        count = int(_value(text, f"{focus[1]}_COUNT") or 1)
        # OpenSlide reads the first, which is the one to read if the scanner has merged the others into it.
        if count > 1 and _value(text, f"{focus[1]}_VAL_0") != "ExtFocusLevel":
            raise focal_stack(path, count)
    # OpenSlide sets memory aside for every place on the glass.
    across, down = (int(_value(text, f"IMAGENUMBER_{axis}") or 1) for axis in "XY")
    if across * down > _MOST_MIRAX_IMAGES:
        raise PlutoError(
            f"{path.name} is too large: it declares {across:,} × {down:,} tiles, and may have {_MOST_MIRAX_IMAGES:,}. "
            "Give a part of it."
        )
    parts = _named_files(folder, text, r"FILE_\d+|INDEXFILE")
    return open_vendor(
        path, PixelSource([folder / "Slidedat.ini", *_present(path, parts)], partial(mirax_parts, folder, text))
    )


def open_hamamatsu_set(path: Path) -> Scan:
    if (count := int(_value(_text(path), "NoLayers") or 1)) > 1:
        raise focal_stack(path, count)
    parts = _present(path, hamamatsu_parts(path, r"ImageFile[^=]*?|MapFile"))
    for part in parts if path.suffix.lower() == ".vms" else ():
        require_end_mark(part, "JPEG")
    # Each part's key gives its column and row.
    layout = described(re.findall(r"^(ImageFile[^=]*?|MapFile)[ \t]*=", _text(path), re.MULTILINE))
    others = [part for part in hamamatsu_parts(path, "MacroImage|OptimisationFile") if part.is_file()]
    source = PixelSource([path, *parts], lambda: [layout, *map(whole_file, parts)], other_files=others.copy)
    return open_vendor(path, source)


def hamamatsu_parts(path: Path, keys: str = r"ImageFile[^=]*?|MapFile|MacroImage") -> list[Path]:
    """The pictures that a .vms or .vmu file lists."""
    return _named_files(path.parent, _text(path), keys)


def _text(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(2**24)


def _value(text: str, key: str) -> str:
    found = re.search(rf"^{key}[ \t]*=(.*)$", text, re.MULTILINE)
    return found[1].strip() if found else ""


def _named_files(folder: Path, text: str, keys: str) -> list[Path]:
    return [folder / name.strip() for name in re.findall(rf"^(?:{keys})[ \t]*=(.+)$", text, re.MULTILINE)]


def _present(path: Path, parts: list[Path]) -> list[Path]:
    if missing := [part for part in parts if not part.is_file()]:
        raise PlutoError(f"{path.name} is without its part {missing[0].name!r}. Copy all of the slide's files.")
    return parts
