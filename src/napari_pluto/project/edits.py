"""The user's edits in a slide's folder, and copying them from one project into another."""

import hashlib
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from napari_pluto.atomic import copy_whole, move, replacing
from napari_pluto.models.cards import file_digest
from napari_pluto.storage.artefacts import EDIT_FILE
from napari_pluto.storage.corrections.database import FILE_NAME, transaction
from napari_pluto.versioned import read_versioned, write_versioned

_TEACHING = "teaching/**/[!.]*.json"
_KINDS = {
    FILE_NAME: "corrections and regions",
    "tissue/corrected.png": "tissue edits",
    EDIT_FILE: "kept artefacts",
    "scoring/settings.json": "score settings",
    _TEACHING: "taught examples",
    "maps/corrections.json": "corrections of the map",
    "maps/reviewed.json": "reviewed areas of the map",
    "maps/examples.json": "strokes that teach the map",
}
_FITTED = ".layer.json"
"""What was fitted to taught examples travels with them, but is no edit."""
_COUNTED_WITH = ("tissue/artefacts-v*/[0-9]*.png", "scoring/stains-v*.json")
"""What was found on the slide, without which its stored outlines give other counts and grades."""
_FOLLOWED = "followed.json"


class _Followed(BaseModel):
    format_version: Literal[1] = 1
    known: list[str] = []
    """The name and version of each file that has been brought in from another project."""


def edits_digest(folder: Path) -> str:
    """It changes with each edit."""
    return hashlib.sha256(repr(sorted(_edits(folder))).encode()).hexdigest()


def own_files(folder: Path) -> list[str]:
    """The names of the files that hold the user's edits, and say where they came from."""
    names = (file.relative_to(folder).as_posix() for pattern in (*_KINDS, _FOLLOWED) for file in folder.glob(pattern))
    return [name for name in names if not name.endswith(_FITTED)]


def has_followed(folder: Path) -> bool:
    return (folder / _FOLLOWED).exists()


def has_unseen_edits(other: Path, folder: Path) -> bool:
    """Whether the slide's folder in another project has edits, made there, that were never brought into this one."""
    return bool(_unseen(other, folder))


def conflicts(other: Path, folder: Path) -> list[str]:
    """The kinds of unseen edit that would replace edits which were made in `folder`."""
    incoming, known = {_edits(other)[edit] for edit in _unseen(other, folder)}, _known(folder)
    return sorted({file[1] for edit, file in _edits(folder).items() if file in incoming and edit not in known})


def copy_edits(source: Path | None, folder: Path, replaces: bool = False, with_outlines: bool = True) -> list[str]:
    """Copy the edits that `folder` lacks, and name their kinds. After a kill, doing it again finishes it.

    With `replaces`, unseen edits take the place of those that are there, which are kept in `replaced/`.
    """
    known, copied = _known(folder), []
    if source and (theirs := _edits(source)):
        kept, unseen = folder / "replaced" / f"{datetime.now():%Y-%m-%d-%H%M%S-%f}", _unseen(source, folder)
        for edit, (name, kind) in theirs.items():
            exists = (folder / name).exists()
            if (replaces and edit in unseen) or not (exists or edit in known):
                if exists:
                    copy_stored_file(folder / name, kept / name)
                copy_stored_file(source / name, folder / name)
                copied.append(kind)
        known += sorted((theirs.keys() & _edits(folder).keys()) - set(known))
        for fitted in source.glob(f"teaching/*{_FITTED}"):
            if not (folder / "teaching" / fitted.name).exists() or _KINDS[_TEACHING] in copied:
                copy_whole(fitted, folder / "teaching" / fitted.name)
        if with_outlines:
            _copy_outlines(source, folder)
    write_versioned(folder / _FOLLOWED, _Followed(known=known))
    return list(dict.fromkeys(copied))


def _edits(folder: Path) -> dict[str, tuple[str, str]]:
    """Each edited file's name and kind, by its name and version."""
    files = ((file, kind) for pattern, kind in _KINDS.items() for file in sorted(folder.glob(pattern)))
    named = ((file.relative_to(folder).as_posix(), kind) for file, kind in files if not file.name.endswith(_FITTED))
    return {f"{name} {_version(folder / name)}": (name, kind) for name, kind in named}


def _unseen(other: Path, folder: Path) -> set[str]:
    theirs = set(_edits(other)) - set(_known(other))
    return theirs and theirs - set(_known(folder)) - set(_edits(folder))


def _known(folder: Path) -> list[str]:
    return read_versioned(folder / _FOLLOWED, _Followed, 1, "Delete it.").known if has_followed(folder) else []


def _version(file: Path) -> str:
    if file.name != FILE_NAME:
        return file_digest(file)
    with transaction(file) as corrections:
        return str(corrections.revision)


def copy_stored_file(source: Path, path: Path) -> None:
    if source.name != FILE_NAME:
        return copy_whole(source, path)
    # SQLite's own copy is whole even while a viewer is saving an edit.
    with (
        replacing(path) as scratch,
        closing(sqlite3.connect(source)) as original,
        closing(sqlite3.connect(scratch)) as copy,
    ):
        original.backup(copy)


def _copy_outlines(source: Path, folder: Path) -> None:
    """The edits were made on these very objects, and another run may round a few of them differently."""
    if any(source.glob("*/manifest.json")) and not any(folder.glob("*/manifest.json")):  # No stored result changes.
        for file in (file for pattern in _COUNTED_WITH for file in source.glob(pattern)):
            if not (copy := folder / file.relative_to(source)).exists():
                copy_whole(file, copy)
    for manifest in source.glob("*/manifest.json"):
        if not (target := folder / manifest.parent.name).exists():
            scratch = folder / f".{target.name}.part" / target.name
            shutil.rmtree(scratch.parent, ignore_errors=True)
            shutil.copytree(manifest.parent, scratch, ignore=shutil.ignore_patterns("lock", ".*"))
            move(scratch, target)
            scratch.parent.rmdir()
