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


def name_for_head(job: Job, outcome: Outcome) -> str:
    """The one that it has among the user's heads, or else the job's, or the next that is free."""
    if copies := _copies(job.folder / Path(outcome.made).name):
        return copies[0].stem
    name, numbers = job.name, count(1)
    while True:
        with suppress(PlutoError):
            return new_head_path(name).stem
        name = f"{job.kind.head_kind}-{next(numbers)}"


def adopt_head(job: Job, outcome: Outcome, name: str = "") -> Path:
    """Copies it once under each name. No head is replaced."""
    made = job.folder / Path(outcome.made).name
    if not made.is_file():
        raise PlutoError(f"{made} is gone. Train the head again.")
    head_kind(made)  # A damaged one is refused here.
    locations.heads_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(locations.heads_dir() / ".lock"):
        name = name.strip() or name_for_head(job, outcome)
        if same := next((head for head in _copies(made) if head.stem == name), None):
            return same
        path = new_head_path(name)
        with replacing(path) as scratch:
            shutil.copyfile(made, scratch)
    return path


def _copies(made: Path) -> list[Path]:
    return [head for head in list_heads() if made.is_file() and head.is_file() and filecmp.cmp(head, made, False)]
