"""Slides to correct, and as a script, an editor and an export to kill."""

import itertools
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import shapely

from napari_pluto import export_dataset, open_corrections, open_slide

OBJECTS_AN_EDIT = 40
_CHANGES = ("os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir")


def rounds(*centres, radius=6):
    return np.array([shapely.set_precision(shapely.Point(at).buffer(radius, 4), 0.01) for at in centres], object)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_forever(slide, name):
    """Each edit is a row of squares of its own, and is printed once it is made."""
    corrections = open_corrections(open_slide(slide))
    for number in itertools.count():
        x, y = 3 * np.arange(OBJECTS_AN_EDIT), 3 * number + 1.5 * (name == "second")
        corrections.add(shapely.box(x, y, x + 1, y + 1), [name] * OBJECTS_AN_EDIT)
        print(number, flush=True)
        time.sleep(0.01)  # Or the other editor might never get a turn.


def kill_exports(folder, trials):
    """Export over one copy of a data set after another, each killed at a later change to the disk than the last."""
    for trial in itertools.count():
        copy = shutil.copytree(folder, Path(trials, str(trial), "data"))
        if not os.fork():
            changes = itertools.count()

            def strike(event, arguments, trial=trial, changes=changes):
                is_change = event in _CHANGES or (event == "open" and "w" in str(arguments[1]))
                if is_change and next(changes) == trial:
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.addaudithook(strike)
            export_dataset("nuclei", copy)
            os._exit(0)
        if not os.WIFSIGNALED(os.wait()[1]):
            return


if __name__ == "__main__":
    {"edit": edit_forever, "export": kill_exports}[sys.argv[1]](*sys.argv[2:])
