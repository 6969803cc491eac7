"""The formats that only OpenSlide lays out rightly, cropped to the scanned area as QuPath crops them."""

import re
from functools import partial
from pathlib import Path

import openslide

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import damaged_pixels, not_brightfield
from napari_pluto.slide.formats.picture import on_white, require_end_mark
from napari_pluto.slide.formats.resolution import believable_mpp, in_microns
from napari_pluto.slide.formats.stored_pixels import mirax_parts
from napari_pluto.slide.identity import PixelSource, described, whole_file
from napari_pluto.slide.slide import Level, Scan, require_readable


def open_vendor(path: Path, source: PixelSource) -> Scan:
    slide = openslide.OpenSlide(path)
    properties = dict(slide.properties)
    whole = {"x": 0, "y": 0, "width": slide.dimensions[0], "height": slide.dimensions[1]}
    left, top, width, height = (int(properties.get(f"openslide.bounds-{key}", whole[key])) for key in whole)

    def level(index: int, downsample: float) -> Level:
        def read(rows: slice, columns: slice) -> Pixels:
            size = columns.stop - columns.start, rows.stop - rows.start
            require_readable(*size)
            corner = left + round(columns.start * downsample), top + round(rows.start * downsample)
            with damaged_pixels(path):
                return on_white(slide.read_region(corner, index, size))

        if (width, height) == slide.dimensions:
            return Level(*slide.level_dimensions[index], read)
        return Level(max(1, round(width / downsample)), max(1, round(height / downsample)), read)

    levels = tuple(level(index, downsample) for index, downsample in enumerate(slide.level_downsamples))
    mpp = believable_mpp(*(in_microns(properties.get(f"openslide.mpp-{axis}")) for axis in "xy"))
    return Scan(levels, source, mpp, slide.color_profile.tobytes() if slide.color_profile else None, (left, top))


def open_mirax(path: Path) -> Scan:
    """The .mrxs file is only a thumbnail: the slide is in the folder of the same name."""
    folder = path.with_suffix("")
    if not (folder / "Slidedat.ini").is_file():
        raise PlutoError(f"{path.name} is without its folder {folder.name}, which holds the pixels. Copy both.")
    text = _text(folder / "Slidedat.ini")
    if re.search(r"^SLIDE_TYPE\s*=.*FLUOR", text, re.MULTILINE):
        raise not_brightfield(path, "fluorescence channels")
    parts = _named_files(folder, text, r"FILE_\d+|INDEXFILE")
    return open_vendor(
        path, PixelSource([folder / "Slidedat.ini", *_present(path, parts)], partial(mirax_parts, folder, text))
    )


def open_hamamatsu_set(path: Path) -> Scan:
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


def _named_files(folder: Path, text: str, keys: str) -> list[Path]:
    return [folder / name.strip() for name in re.findall(rf"^(?:{keys})[ \t]*=(.+)$", text, re.MULTILINE)]


def _present(path: Path, parts: list[Path]) -> list[Path]:
    if missing := [part for part in parts if not part.is_file()]:
        raise PlutoError(f"{path.name} is without its part {missing[0].name!r}. Copy all of the slide's files.")
    return parts
