"""Finding the slides that a table names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.locations import stem_of
from napari_pluto.slide.formats.dicom import dicom_series
from napari_pluto.slide.opening import SUFFIXES, is_zarr
from napari_pluto.wording import option


class Finder:
    """Finds a slide by its path, or else by its name with or without the extension."""

    def __init__(self, folder: Path, is_deep: bool = False, other_suffixes: Sequence[str] = ()) -> None:
        self.folder, self._is_deep, self._suffixes = folder.absolute(), is_deep, (*SUFFIXES, *other_suffixes)
        self._index = cache(self._read_index)

    def find(self, name: str, place: str) -> Path | None:
        # A table that was made on Windows has backslashes, and Windows takes slashes too.
        path = self.folder / name.replace("\\", "/")
        if os.path.isfile(path) or _is_folder_slide(path):  # noqa: PTH113 - Path's raises for too long a name.
            return path
        folder = path.parent if os.path.isdir(path.parent) else self.folder if self._is_deep else None  # noqa: PTH112
        found = self._index(folder).get(_file_key(path.name), []) if folder else []
        if len(found) > 1:
            choices = " or ".join(os.path.relpath(each, self.folder) for each in found[:4])
            cure = f", or narrow {option('slides')}" if self._is_deep else ""
            raise PlutoError(f"{place}: {name} could be {choices}. Write the one that is meant{cure}.")
        return found[0] if found else None

    def _read_index(self, folder: Path) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in slides_in(folder, self._is_deep, self._suffixes):
            for key in {_file_key(path.name), _file_key(stem_of(path))}:
                index[key].append(path)
        return index


def _file_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _is_folder_slide(path: Path) -> bool:
    return os.path.isdir(path) and (is_zarr(path) or bool(dicom_series(path)))  # noqa: PTH112


def slides_in(top: Path, is_deep: bool, suffixes: Sequence[str]) -> Iterator[Path]:
    for parent, folders, files in os.walk(top):
        named = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from (path for path in named if path.suffix.lower() in suffixes)
        visible = sorted(name for name in folders if not name.startswith("."))
        slides = [name for name in visible if _is_folder_slide(Path(parent, name))]
        yield from (Path(parent, name) for name in slides)
        folders[:] = [name for name in visible if is_deep and name not in slides]
