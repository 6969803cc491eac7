"""Write, then rename: a crash or a full disk leaves the old file, never half of a new one."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_WAITS_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 1, 2)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        move(scratch, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename a file over any that is there, or rename a folder.

    Windows refuses while either is open. The viewer and virus scanners open files only briefly, so this waits for them.
    """
    for seconds in _WAITS_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    try:
        source.replace(target)
    except PermissionError as error:
        cause = "It is open in another program, or is read-only. Close it, and try again."
        raise PermissionError(error.errno, cause, str(target if target.exists() else source)) from error


def copy_whole(source: Path, path: Path) -> None:
    with replacing(path) as scratch:
        shutil.copyfile(source, scratch)
