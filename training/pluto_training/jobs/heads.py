"""Copying the head or backbone that a job made into the user's collection."""

import filecmp
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from napari_pluto import locations
from napari_pluto.atomic import copy_whole
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.files import find_files, list_backbones
from napari_pluto.models.cards import head_kind, list_heads
from napari_pluto.models.new_names import new_path
from pluto_training.jobs.folder import TrainingJob
from pluto_training.jobs.kind import BACKBONE, Outcome


def _destination(job: TrainingJob) -> tuple[str, Path, list[Path]]:
    """The noun for what the job makes ("head" or "backbone"), the user's folder for them, and all known files."""
    if job.kind.head_kind == BACKBONE:
        return BACKBONE, locations.backbones_dir(), list_backbones()
    return "head", locations.heads_dir(), list_heads()


def name_for_head(job: TrainingJob, outcome: Outcome) -> str:
    """The name of its copy among the user's heads, or else the job's name, or else the next free name."""
    if copies := _copies(job, job.folder / Path(outcome.made).name):
        return copies[0].stem
    name, numbers = job.name, count(1)
    while True:
        with suppress(PlutoError):
            return new_path(name, *_destination(job)).stem
        name = f"{job.kind.head_kind}-{next(numbers)}"


def adopt_head(job: TrainingJob, outcome: Outcome, name: str = "") -> Path:
    """Copy the job's head to the user's heads, unless it is there under that name. No head is overwritten."""
    made = job.folder / Path(outcome.made).name
    noun, folder, _ = _destination(job)
    if not made.is_file():
        raise PlutoError(f"{made} is gone. Train the {noun} again.")
    if noun == BACKBONE:  # Reading the file refuses a damaged one.
        find_files(str(made))
    else:
        head_kind(made)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        name = name.strip() or name_for_head(job, outcome)
        if same := next((head for head in _copies(job, made) if head.stem == name), None):
            return same
        path = new_path(name, *_destination(job))
        copy_whole(made, path)
    return path


def _copies(job: TrainingJob, made: Path) -> list[Path]:
    return [
        head for head in _destination(job)[2] if made.is_file() and head.is_file() and filecmp.cmp(head, made, False)
    ]
