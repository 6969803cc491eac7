"""The user's edits in a slide's folder, and copying them from one project into another."""

import hashlib
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from napari_pluto.atomic import copy_whole, replacing
from napari_pluto.models.cards import file_digest
from napari_pluto.results.correction_file import FILE_NAME, transaction
from napari_pluto.versioned import read_versioned, write_versioned

_KINDS = {
    FILE_NAME: "corrections and regions",
    "tissue/corrected.png": "tissue edits",
    "scoring/settings.json": "score settings",
    "teaching/**/[!.]*.json": "taught examples",
}
_FITTED = ".layer.json"
"""What was fitted to taught examples travels with them, but is no edit."""
_FOLLOWED = "followed.json"


class _Followed(BaseModel):
    format_version: Literal[1] = 1
    known: list[str] = []
    """The digests of other projects' edits that have been brought in."""


def edited_files(folder: Path) -> dict[str, list[Path]]:
    """By what the user calls them."""
    return {kind: files for pattern, kind in _KINDS.items() if (files := sorted(folder.glob(pattern)))}


def edits_digest(folder: Path) -> str:
    """Equal for two folders with the same edits, and empty if there are none."""
    versions = [
        (file.relative_to(folder).as_posix(), _version(file))
        for files in edited_files(folder).values()
        for file in files
        if not file.name.endswith(_FITTED)
    ]
    return hashlib.sha256(repr(versions).encode()).hexdigest() if versions else ""


def has_followed(folder: Path) -> bool:
    return (folder / _FOLLOWED).exists()


def has_unseen_edits(other: Path, folder: Path) -> bool:
    """Whether the same slide's folder in another project has edits that were never brought into this one."""
    digest = edits_digest(other)
    return bool(digest) and digest not in _known(folder) and digest != edits_digest(folder)


def copy_edits(source: Path | None, folder: Path, replaces: bool = False) -> list[str]:
    """Copy the kinds of edit that `folder` lacks, and name them. After a kill, doing it again finishes it.

    With `replaces`, all are copied, and those that were there are kept in `replaced/`.
    """
    digest, copied = edits_digest(source) if source else "", []
    if source and digest:
        kept = folder / "replaced" / f"{datetime.now():%Y-%m-%d-%H%M%S-%f}"
        for kind, files in edited_files(source).items():
            for file in files:
                name = file.relative_to(source)
                if (exists := (folder / name).exists()) and not replaces:
                    continue
                if exists:
                    _copy(folder / name, kept / name)
                _copy(file, folder / name)
                copied.append(kind)
        _copy_outlines(source, folder)
    write_versioned(folder / _FOLLOWED, _Followed(known=[*_known(folder), *filter(None, [digest])]))
    return list(dict.fromkeys(copied))


def _known(folder: Path) -> list[str]:
    return read_versioned(folder / _FOLLOWED, _Followed, 1, "Delete it.").known if has_followed(folder) else []


def _version(file: Path) -> str:
    if file.name != FILE_NAME:
        return file_digest(file)
    with transaction(file) as corrections:
        return str(corrections.revision)


def _copy(source: Path, path: Path) -> None:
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
    for manifest in source.glob("*/manifest.json"):
        if not (target := folder / manifest.parent.name).exists():
            scratch = folder / f".{target.name}.part" / target.name
            shutil.rmtree(scratch.parent, ignore_errors=True)
            shutil.copytree(manifest.parent, scratch, ignore=shutil.ignore_patterns("lock", ".*"))
            scratch.rename(target)
            scratch.parent.rmdir()
