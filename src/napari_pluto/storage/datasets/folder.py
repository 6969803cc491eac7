"""Changing a data set atomically: the new version is built beside its folder, and then renamed into place."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from napari_pluto.atomic import move
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.storage.datasets.manifest import MANIFEST, DatasetKind, DatasetManifest, read_manifest

_SYSTEM_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class PendingDataset:
    folder: Path
    manifest: DatasetManifest
    """To be changed in place."""
    _scratch: Path
    _old_files: frozenset[str]

    def has(self, files: Iterable[str]) -> bool:
        return all((self._scratch / name).exists() or (self.folder / name).exists() for name in files)

    def write(self, name: str, save: Callable[[Path], object]) -> None:
        (path := self._scratch / name).parent.mkdir(parents=True, exist_ok=True)
        save(path)
        with path.open("rb+") as file:
            os.fsync(file.fileno())

    def _complete(self) -> None:
        """Link in the files that do not change: images of other slides, and whatever the user has put there."""
        wanted = _files_of(self.manifest)
        self.write(MANIFEST, lambda path: path.write_text(self.manifest.model_dump_json(indent=1), encoding="utf-8"))
        for path in [*self._scratch.glob("*/*")]:
            if path.relative_to(self._scratch).as_posix() not in wanted:
                path.unlink()

        def left_out(parent: str, names: list[str]) -> list[str]:
            inner = Path(parent).relative_to(self.folder)
            return [
                name
                for name in names
                if (self._scratch / inner / name).is_file() or (inner / name).as_posix() in outdated
            ]

        outdated = self._old_files - wanted
        if self.folder.exists():
            shutil.copytree(self.folder, self._scratch, True, left_out, _link, dirs_exist_ok=True)
        for inner in self._scratch.iterdir():
            if inner.is_dir() and not inner.is_symlink() and not any(inner.iterdir()):
                inner.rmdir()


@contextmanager
def changing(folder: Path, kind: DatasetKind) -> Iterator[PendingDataset]:
    """The data set changes only if the block ends well."""
    folder = folder.expanduser().resolve()
    if Path.cwd().is_relative_to(folder):
        raise PlutoError(f"{folder} is replaced by an export, so it cannot hold the working folder. Name a new one.")
    work = folder.with_name(f".{folder.name}.exporting")
    new, old = work / "new", work / "old"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The wait is for an export that has just been cancelled.
        with FileLock(folder.with_name(f".{folder.name}.lock"), timeout=5):
            _clear(work, folder)
            try:
                manifest = _manifest_of(folder, kind)
                yield (state := PendingDataset(folder, manifest, new, _files_of(manifest)))
                state._complete()
                if folder.exists():
                    move(folder, old)
                move(new, folder)
            finally:
                _clear(work, folder)
    except Timeout as error:
        raise PlutoError(f"Another export is writing to {folder}. Try again when it has finished.") from error
    except OSError as error:
        raise PlutoError(
            f"The data set {folder} cannot be written ({one_line(error)}), and is as it was. "
            "Check the space and permissions there, and close whatever has it open."
        ) from error


def _clear(work: Path, folder: Path) -> None:
    """This also puts back a data set whose export was killed between the two renames."""
    if (work / "old").exists() and (work / "new").exists() and not folder.exists():
        move(work / "old", folder)
    if work.exists():
        shutil.rmtree(work)


def _manifest_of(folder: Path, kind: DatasetKind) -> DatasetManifest:
    if (manifest := read_manifest(folder)) is None:
        if folder.exists() and not (folder.is_dir() and all(path.name in _SYSTEM_FILES for path in folder.iterdir())):
            raise PlutoError(f"{folder} holds something other than an exported data set. Name a new or empty folder.")
        return DatasetManifest(kind=kind)
    if manifest.kind != kind:
        raise PlutoError(f"{folder} is a data set for {manifest.kind}, not for {kind}. Name another folder.")
    return manifest


def _files_of(manifest: DatasetManifest) -> frozenset[str]:
    return frozenset(name for image in manifest.images.values() for name in image.files)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every disk or share has hard links.
        shutil.copy2(source, target)
