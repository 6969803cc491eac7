"""Reading labelled tiles: one folder a class, and perhaps a `files.csv` that says which slide each is from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np

from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import MAX_CLASSES
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.datasets.manifest import read_manifest
from napari_pluto.tables import read_table
from pluto_training.common.datasets import require_mpp

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
_GROUP_COLUMNS = ("group", "patient", "slide")
_LAYOUT = "Give a folder that holds one folder of pictures for each class"


@dataclass(frozen=True)
class TileFolder:
    path: Path
    classes: tuple[str, ...]
    pictures: tuple[Path, ...]
    labels: Labels
    """Each picture's index in `classes`."""


def read_tile_folder(
    path: Path, aliases: Mapping[str, str], classes: Sequence[str] | None = None, progress: Progress = SILENT
) -> TileFolder:
    """`aliases` give the classes of folders that are not named after theirs. `classes` are a head's, to be matched."""
    by_folder = _pictures_by_folder(path, progress)
    known = {
        name.casefold(): class_name
        for name, class_name in (*aliases.items(), *((each, each) for each in classes or ()))
    }
    class_of = {name: name if name in (classes or ()) else known.get(name.casefold(), name) for name in by_folder}
    found = tuple(dict.fromkeys(class_of.values()))
    if classes and (unknown := [name for name in by_folder if class_of[name] not in classes]):
        raise PlutoError(
            f"The folder {path / unknown[0]} is none of the head's classes. Move it away, or name it one of: "
            f"{', '.join(classes)}."
        )
    if len(found) < 2:
        raise PlutoError(f"{path} has pictures of only one class, '{found[0]}'. Add a folder for another.")
    if len(found) > MAX_CLASSES:
        raise PlutoError(f"{path} has {len(found)} folders, but a head has at most {MAX_CLASSES} classes. {_LAYOUT}.")
    classes = tuple(classes or found)
    labels = np.repeat([classes.index(class_of[name]) for name in by_folder], [*map(len, by_folder.values())])
    return TileFolder(path, classes, tuple(picture for each in by_folder.values() for picture in each), labels)


def pictures_mpp(path: Path, given: float | None) -> float:
    """The given resolution, or else the one that an exported data set records."""
    return given or require_mpp(path, manifest.mpp if (manifest := read_manifest(path)) else None)


def read_groups(tiles: TileFolder, progress: Progress = SILENT) -> Labels | None:
    """A number for each picture's patient or slide, from a `files.csv` in the folder or beside it."""
    folder = Path(os.path.abspath(tiles.path))  # noqa: PTH100 - Links must not be followed.
    for table in (folder / "files.csv", folder.parent / "files.csv"):
        if not table.is_file():
            continue
        listed = _listed_groups(table)
        names = [picture.relative_to(tiles.path) for picture in tiles.pictures]
        places = [((folder / name).relative_to(table.parent).as_posix(), name.as_posix(), name.name) for name in names]
        groups = [next(filter(None, (listed.get(normalize("NFC", place)) for place in each)), None) for each in places]
        if lacking := groups.count(None):
            progress.warn(
                f"{table} gives no slide for {lacking} of the {len(groups)} pictures, such as "
                f"{names[groups.index(None)]}, so each of those is taken to be from a slide of its own."
            )
        if lacking < len(groups):
            return np.unique([group or f"\n{row}" for row, group in enumerate(groups)], return_inverse=True)[1]
    return None


def _listed_groups(table: Path) -> dict[str, str]:
    listed: dict[str, str] = {}
    for row in read_table(table, ("file",)):
        name = Path(row.cells.get("file", "").replace("\\", "/")).as_posix().removeprefix(f"{table.parent.as_posix()}/")
        group = next(filter(None, map(row.cells.get, _GROUP_COLUMNS)), "").casefold()
        # macOS stores an accent apart from its letter.
        name, group = normalize("NFC", name), normalize("NFC", group)
        if group and listed.setdefault(name, group) != group:
            raise PlutoError(f"{row.place} gives {name} a second slide. Name each file once, with its class's folder.")
    return listed


def _pictures_by_folder(path: Path, progress: Progress) -> dict[str, list[Path]]:
    if not path.is_dir():
        raise PlutoError(f"{path} is not a folder. {_LAYOUT}.")
    by_folder, empty = {}, []
    for folder in filter(Path.is_dir, _visible(path)):
        if inner := next((each for each in _visible(folder) if each.is_dir() and _pictures(each)), None):
            raise PlutoError(f"{inner} holds pictures a level too deep. {_LAYOUT}, perhaps {folder}.")
        if pictures := _pictures(folder):
            by_folder[folder.name] = pictures
        else:
            empty.append(folder.name)
    lack = f"{path} has no pictures ({' '.join(PICTURE_SUFFIXES)}) in {', '.join(empty) or 'any folder'}"
    if not by_folder or (empty and len(by_folder) < 2):
        raise PlutoError(f"{lack}. {_LAYOUT}, and two classes or more.")
    if empty:
        progress.warn(f"{lack}, so that is no class.")
    return by_folder


def _pictures(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.suffix.lower() in PICTURE_SUFFIXES and not path.is_dir()]


def _visible(folder: Path) -> list[Path]:
    """The folder's entries, without the hidden files of macOS, Jupyter and file servers."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir")))
