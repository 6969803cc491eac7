"""Putting the head that a job made among the user's heads."""

import filecmp
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from napari_pluto import locations
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.inference.teach_head import new_head_path
from napari_pluto.models.cards import head_kind, list_heads
from pluto_training.job_folder import Job
from pluto_training.job_kind import Outcome


def adopt_head(job: Job, outcome: Outcome) -> Path:
    """It is copied once, under the job's name or the next that is free."""
    made = job.folder / Path(outcome.made).name
    if not made.is_file():
        raise PlutoError(f"{made} is gone. Train the head again.")
    head_kind(made)  # A damaged one is refused here.
    locations.heads_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(locations.heads_dir() / ".lock"):
        if same := next((head for head in list_heads() if head.is_file() and filecmp.cmp(head, made, False)), None):
            return same
        with replacing(path := _free_path(job)) as scratch:
            shutil.copyfile(made, scratch)
    return path


def _free_path(job: Job) -> Path:
    name, numbers = job.name, count(1)
    while True:
        with suppress(PlutoError):
            return new_head_path(name)
        name = f"{job.kind.head_kind}-{next(numbers)}"
