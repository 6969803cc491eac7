"""Replacing and deleting exported files. One that the user has changed is set aside, and never lost."""

import filecmp
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from napari_pluto.atomic import move
from napari_pluto.locks import folder_lock
from napari_pluto.progress import Progress
from napari_pluto.project.receipts import (
    ExportedFile,
    FolderRecord,
    read_folder_record,
    set_aside,
    write_folder_record,
)


def discard(path: Path, written: ExportedFile | None, progress: Progress) -> None:
    if written and written.is_unchanged(path):
        path.unlink()
    elif path.exists():
        why = "was changed since it was written" if written and written.sha256 else "may hold your own changes"
        progress.warn(f"{path.name} {why}, so it is kept as {set_aside(path)}.")


def put_in_place(draft: Path, path: Path, written: ExportedFile | None, progress: Progress) -> None:
    is_ours = written is not None and written.is_unchanged(path)
    if not is_ours and path.exists() and not filecmp.cmp(draft, path, shallow=False):
        discard(path, written, progress)
    move(draft, path)


@contextmanager
def drafts_folder(folder: Path) -> Iterator[Path]:
    """For a caller that holds a lock. What a killed run left there is cleared."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class OutputFolder:
    folder: Path
    record: FolderRecord
    drafts: Path
    progress: Progress

    def write(self, name: str, write: Callable[[Path], None], owner: str = "", is_asked_for: bool = True) -> None:
        """A file that was not asked for is replaced only if it would now be written otherwise."""
        write(draft := self.drafts / name)
        new, old = ExportedFile(owner=owner).as_written(draft), self.record.files.get(name)
        if is_asked_for or old is None or old.sha256 != new.sha256:
            put_in_place(draft, self.folder / name, old, self.progress)
            self.record.files[name] = new

    def remove(self, name: str) -> None:
        discard(self.folder / Path(name).name, self.record.files[name], self.progress)
        del self.record.files[name]


@contextmanager
def output_folder(folder: Path, data: Path, progress: Progress) -> Iterator[OutputFolder]:
    """`data` is where the record of its files is kept, on the same disk."""
    with folder_lock(data / "exported", progress), drafts_folder(data / "exported" / ".drafts") as drafts:
        record = read_folder_record(data)
        try:
            yield OutputFolder(folder, record, drafts, progress)
        finally:
            write_folder_record(data, record)
