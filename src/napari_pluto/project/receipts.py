"""What was exported for a slide, and from what. By it a later run knows what is current, and which files are its own."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from napari_pluto.models.cards import file_digest
from napari_pluto.project.entry import FileName, SlideEntry
from napari_pluto.versioned import read_versioned, write_versioned

Cell = str | int | float | None
_MAX_BYTES = 200 << 20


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


class WrittenFile(BaseModel):
    """A file as it was written. One that is not known to be so still may be the user's work."""

    size: int = -1
    mtime_ns: int = 0
    sha256: str = ""

    @classmethod
    def of(cls, path: Path) -> "WrittenFile":
        stat = path.stat()
        return cls(size=stat.st_size, mtime_ns=stat.st_mtime_ns, sha256=file_digest(path))

    def is_unchanged(self, path: Path) -> bool:
        if not path.is_file() or (stat := path.stat()).st_size != self.size:
            return False
        return stat.st_mtime_ns == self.mtime_ns or file_digest(path) == self.sha256


class ExportedFile(WrittenFile):
    owner: str = ""
    """The key of the result that it holds."""
    rank: int = 0
    alternative: FileName = ""


class Receipt(BaseModel):
    inputs: dict[str, str]
    suffixes: dict[str, FileName] = {}
    """By format: the file that holds this result, which may be a fuller result's."""
    summary: dict[str, int | float] = {}
    warnings: list[str] = []
    tables: list[Table] = []


class SlideReceipts(BaseModel):
    format_version: Literal[1] = 1
    stem: FileName
    """That the files are named after."""
    receipts: dict[str, Receipt] = {}
    """By the key of each analysis."""
    files: dict[str, ExportedFile] = {}
    """By suffix."""


def receipts_path(folder: Path, entry: SlideEntry) -> Path:
    return folder / "exported" / f"{entry.id}.json"


def read_receipts(folder: Path, entry: SlideEntry) -> SlideReceipts:
    """`folder` is a project's `data`."""
    if not (path := receipts_path(folder, entry)).exists():
        return SlideReceipts(stem=entry.stem)
    return read_versioned(path, SlideReceipts, 1, "Delete it, and run the command again.", _MAX_BYTES)


def write_receipts(folder: Path, entry: SlideEntry, receipts: SlideReceipts) -> None:
    write_versioned(receipts_path(folder, entry), receipts, indent=None)
