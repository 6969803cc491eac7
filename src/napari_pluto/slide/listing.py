"""The slides that a command's arguments name: files, folders of them, and tables that list them."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unicodedata import normalize

from napari_pluto.errors import PlutoError
from napari_pluto.slide.finder import Finder
from napari_pluto.slide.formats.dicom import dicom_series, is_dicom
from napari_pluto.slide.formats.vendors import hamamatsu_parts
from napari_pluto.slide.opening import SUFFIXES, UNREAD_SLIDES, is_zarr
from napari_pluto.tables import read_table


@dataclass(frozen=True)
class ListedSlide:
    path: Path
    mpp: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The other cells of its row in a list, by the lower-case name of their column."""


def list_slides(arguments: Iterable[Path]) -> list[ListedSlide]:
    slides = []
    for path in arguments:
        if path.is_dir():
            found = [ListedSlide(each) for each in _in_folder(path)]
        elif path.suffix.lower() in (".csv", ".tsv") and path.is_file():
            found = _read_list(path)
        else:
            found = [ListedSlide(path)]
        if not found and path.is_file():
            raise PlutoError(f"{path} holds no slides. Add a row for each, below the header.")
        if not found:
            raise PlutoError(f"{path} holds no slides. They must end in one of: {', '.join(SUFFIXES)}.")
        slides += found
    # A shell's *.dcm names every file of a series, and the first of them stands for it.
    folders = {slide.path.parent for slide in slides if is_dicom(slide.path)}
    firsts = {file: files[0] for folder in folders for files in dicom_series(folder) for file in files}
    unique: dict[ListedSlide, ListedSlide] = {}
    for slide in slides:
        unique.setdefault(ListedSlide(firsts.get(slide.path, slide.path), slide.mpp), slide)
    return list(unique.values())


def _in_folder(folder: Path) -> list[Path]:
    if is_zarr(folder):
        return [folder]
    paths = sorted(folder.glob("[!.]*"))
    series = dicom_series(folder)
    parts = {file for files in series for file in files}
    for path in paths:
        if path.suffix.lower() in (".vms", ".vmu"):
            with suppress(OSError):  # Opening it will say why.
                parts.update(hamamatsu_parts(path))
    found = _dicom_slides(folder, series)
    for path in paths:
        if path.is_dir():
            found += [path] if is_zarr(path) else _dicom_slides(path, dicom_series(path)) or _first_dcm(path)
        elif path.suffix.lower() in (*SUFFIXES, *UNREAD_SLIDES) and path not in parts:
            found.append(path)
    return sorted(found)


def _dicom_slides(folder: Path, series: list[list[Path]]) -> list[Path]:
    """A folder's name is the better one for a slide that has the folder to itself."""
    return [folder] if len(series) == 1 else [files[0] for files in series]


def _first_dcm(folder: Path) -> list[Path]:
    """A series with no sound file is still listed, so that it fails and does not go missing."""
    return sorted(folder.glob("[!.]*.[dD][cC][mM]"))[:1]


def _in_one_of(folders: list[Path], name: str, place: str) -> Path | None:
    """TRIDENT's lists count from a folder of slides that they do not name. It is usually beside the list."""
    found = [each / name for each in folders if os.path.isfile(each / name)]  # noqa: PTH113 - Path's may raise.
    if len(found) > 1:
        raise PlutoError(f"{place}: {name} could be {found[0]} or {found[1]}. Write the one that is meant.")
    return found[0] if found else None


def _read_list(path: Path) -> list[ListedSlide]:
    """Read a list of ours; or CLAM's, whose `slide_id` may lack the extension; or TRIDENT's, with its `wsi`."""
    slides, finder = [], Finder(path.parent)
    subfolders = cache(lambda: sorted(each for each in path.parent.glob("[!.]*") if each.is_dir()))
    for row in read_table(path, required=("slide",), aliases=dict.fromkeys(("slide_id", "slide id", "wsi"), "slide")):
        if not (name := row.cells.get("slide")):
            raise PlutoError(f"{row.place} names no slide. Fill it in, or delete the row.")
        # A list that was made on Windows has backslashes, and Windows takes slashes too.
        written = path.parent / (relative := name.replace("\\", "/"))
        found = written if os.path.exists(written) else finder.find(name, row.place)  # noqa: PTH110 - Path's may raise.
        found = found or _in_one_of(subfolders(), relative, row.place)
        columns = {
            name: normalize("NFC", cell)
            for name, cell in row.cells.items()
            if name not in ("slide", "mpp", "") and cell
        }
        slides.append(ListedSlide(found or written, row.number("mpp"), columns))
    return slides
