"""Letting one run at a time write to a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from napari_pluto.progress import SILENT, WAITING, Progress

_POLL_SECONDS = 0.2


@contextmanager
def folder_lock(folder: Path, progress: Progress = SILENT, warning: str = "") -> Iterator[None]:
    """Wait for the folder's lock, and hold it. The system frees the lock of a run that is killed.

    `warning` is given once, if there is a wait.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=_POLL_SECONDS)
        except Timeout:
            if warning:
                progress.warn(warning)
                warning = ""
            progress.stage(WAITING)
    try:
        yield
    finally:
        lock.release()
