"""Windows's rule on open files, imposed on Linux."""

import errno
import os
from pathlib import Path

import psutil


def is_open(path):
    """Whether this process has the file, or a file in the folder, open or mapped into memory."""
    me, path = psutil.Process(), Path(path).resolve()
    return any(Path(each.path).is_relative_to(path) for each in (*me.open_files(), *me.memory_maps()))


def refuse_to_move_open_files(monkeypatch):
    def refusing(call):
        def checked(source, target, **options):
            if is_open(source) or is_open(target):
                raise PermissionError(errno.EACCES, "Access is denied", str(source))
            return call(source, target, **options)

        return checked

    for name in ("replace", "rename"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
