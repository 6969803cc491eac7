"""Finding a data set's files, whichever folder above them the user names."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from napari_pluto.errors import PlutoError

MAX_DEPTH = 5
MAX_FOLDERS = 20_000
_ARCHIVES = (".zip", ".gz", ".tar", ".tgz")


def find_all(download: Path, pattern: str) -> list[Path]:
    """The files and folders whose names match in any letter case. A folder that matches is not searched."""
    return sorted(_matches(download, pattern.lower()))


def find_one(download: Path, pattern: str, expected: str) -> Path:
    """Some unzippers nest a folder inside one of the same name. Then the inner one is returned."""
    found = find_all(download, pattern)
    if not found:
        raise missing_error(download, pattern, expected)
    if len(found) > 1:
        raise PlutoError(f"{download} holds both {found[0]} and {found[1]}. Give a folder that holds only one.")
    return inner if (inner := found[0] / found[0].name).is_dir() else found[0]


def missing_error(download: Path, what: str, expected: str) -> PlutoError:
    if not download.is_dir():
        cure = "Unpack it, and give" if download.is_file() else "Give"
        return PlutoError(f"{download} is not a folder. {cure} the folder that holds {expected}.")
    archives = sorted(path.name for path in download.iterdir() if path.suffix.lower() in _ARCHIVES)
    cure = f"Unpack {', '.join(archives[:3])}, or give" if archives else "Give"
    return PlutoError(f"{download} holds no {what}. {cure} the folder that holds {expected}.")


def _matches(top: Path, pattern: str) -> Iterator[Path]:
    for count, (parent, folders, files) in enumerate(os.walk(top, followlinks=True)):
        if count == MAX_FOLDERS:
            raise PlutoError(f"{top} holds over {MAX_FOLDERS:,} folders. Give the download's own folder.")
        visible = {name for name in (*folders, *files) if not name.startswith((".", "__MACOSX"))}
        found = {name for name in visible if fnmatchcase(name.lower(), pattern)}
        yield from (Path(parent, name) for name in found)
        is_deep = len(Path(parent).relative_to(top).parts) == MAX_DEPTH
        folders[:] = [] if is_deep else [name for name in folders if name in visible and name not in found]
