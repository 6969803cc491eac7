"""What was exported, and from what, so that a later run knows what is current and which files are its own."""

import hashlib
import json
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from napari_pluto.atomic import move
from napari_pluto.models.cards import file_digest
from napari_pluto.project.entry import FileName, Options, Settings, SlideEntry
from napari_pluto.versioned import read_versioned, write_versioned

SET_ASIDE = "set-aside"
"""The folder for exports that the user has changed."""

Cell = str | int | float | None
_MAX_BYTES = 200 << 20
_CURE = "Delete it, and run the command again."
_FOLDER_RECORD = "exported/folder.json"
WITHDRAWN, EDITED_MEANWHILE = "withdrawn", "edited meanwhile"
"""Marks among a receipt's inputs. No run has such an input, so the next one does not skip the slide."""


class Table(BaseModel):
    """One slide's rows of a table that holds all the project's slides."""

    model_config = ConfigDict(frozen=True)

    name: str
    """Such as scores.csv."""
    columns: tuple[str, ...]
    """The first is `slide`."""
    rows: list[dict[str, Cell]]
    variant: str = ""
    """Rows of different variants, such as heads, go to different files. The latest variant has the plain name."""
    version: str = ""
    """Of the variant."""


class ExportedFile(BaseModel):
    """A file as it was written. One that is not known to be so still may be the user's work."""

    size: int = -1
    mtime_ns: int = 0
    sha256: str = ""
    owner: str = ""
    """The key of the result that it holds."""
    rank: int = 0
    alternative: FileName = ""

    def as_written(self, path: Path) -> "ExportedFile":
        stat = path.stat()
        return self.model_copy(update={"size": stat.st_size, "mtime_ns": stat.st_mtime_ns, "sha256": file_digest(path)})

    def is_unchanged(self, path: Path) -> bool:
        if not path.is_file() or (stat := path.stat()).st_size != self.size:
            return False
        return stat.st_mtime_ns == self.mtime_ns or file_digest(path) == self.sha256


class Receipt(BaseModel):
    inputs: dict[str, str]
    suffixes: dict[str, FileName] = {}
    """By format: the file that holds this result, which may be a fuller result's."""
    edits: str = ""
    """The digest of the slide's edits at the time."""
    choices: str = ""
    """The `choices_digest` at the time. With `edits`, it tells at a glance that a result may be out of date."""
    summary: dict[str, int | float] = {}
    warnings: list[str] = []
    tables: list[Table] = []


class Failure(BaseModel):
    cause: str
    choices: str
    """The `choices_digest` at the time, without options. After other choices, the cause may be gone."""


class SlideReceipts(BaseModel):
    format_version: Literal[1] = 1
    stem: FileName
    """That the files are named after."""
    receipts: dict[str, Receipt] = {}
    """By the key of each analysis."""
    files: dict[str, ExportedFile] = {}
    """By suffix."""
    unexported: dict[str, Receipt] = {}
    """Results that were counted since, in the viewer. They have no files, and no rows in the project's tables."""
    failures: dict[str, Failure] = {}
    """Why the last run failed, by key."""


class FolderRecord(BaseModel):
    """The files of a folder that belong to no one slide's receipts, such as tables."""

    format_version: Literal[1] = 1
    files: dict[FileName, ExportedFile] = {}
    latest: dict[str, tuple[str, str]] = {}
    """By table: the variant that has the plain name, and its version."""
    columns: dict[str, tuple[str, ...]] = {}
    """By table, for when it has no rows left."""


def choices_digest(settings: Settings, mpp: float | None, options: Options | None) -> str:
    chosen = [settings.model_dump(exclude={"mpp"}), mpp, options]
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:16]


def set_aside(path: Path) -> str:
    """Gives its new name, from its folder."""
    stem = f"{path.stem}.{datetime.now():%Y-%m-%d}"
    names = (f"{SET_ASIDE}/{stem}{f'-{number}' if number > 1 else ''}{path.suffix}" for number in count(1))
    name = next(name for name in names if not (path.parent / name).exists())
    (path.parent / SET_ASIDE).mkdir(exist_ok=True)
    move(path, path.parent / name)
    return name


def read_folder_record(folder: Path) -> FolderRecord:
    path = folder / _FOLDER_RECORD
    return read_versioned(path, FolderRecord, 1, _CURE, _MAX_BYTES) if path.exists() else FolderRecord()


def write_folder_record(folder: Path, record: FolderRecord) -> None:
    write_versioned(folder / _FOLDER_RECORD, record)


def receipts_path(folder: Path, entry: SlideEntry) -> Path:
    return folder / "exported" / f"{entry.id}.json"


def read_receipts(folder: Path, entry: SlideEntry) -> SlideReceipts:
    """`folder` is a project's `data`."""
    if not (path := receipts_path(folder, entry)).exists():
        return SlideReceipts(stem=entry.stem)
    return read_versioned(path, SlideReceipts, 1, _CURE, _MAX_BYTES)


def write_receipts(folder: Path, entry: SlideEntry, receipts: SlideReceipts) -> None:
    write_versioned(receipts_path(folder, entry), receipts, indent=None)
