"""Putting the head or backbone that a job made among the user's own."""

import filecmp
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from napari_pluto import locations
from napari_pluto.atomic import copy_whole
from napari_pluto.errors import PlutoError
from napari_pluto.inference.teach_head import new_path
from napari_pluto.models.cards import head_kind, list_heads
from napari_pluto.models.encoder_files import find_files, list_backbones
from pluto_training.job_folder import Job
from pluto_training.job_kind import BACKBONE, Outcome


def _kept(job: Job) -> tuple[str, Path, list[Path]]:
    """What the job makes, where those are kept, and all that there are."""
    if job.kind.head_kind == BACKBONE:
        return BACKBONE, locations.backbones_dir(), list_backbones()
    return "head", locations.heads_dir(), list_heads()


def name_for_head(job: Job, outcome: Outcome) -> str:
    """The one that it has among the user's heads, or else the job's, or the next that is free."""
    if copies := _copies(job, job.folder / Path(outcome.made).name):
        return copies[0].stem
    name, numbers = job.name, count(1)
    while True:
        with suppress(PlutoError):
            return new_path(name, *_kept(job)).stem
        name = f"{job.kind.head_kind}-{next(numbers)}"


def adopt_head(job: Job, outcome: Outcome, name: str = "") -> Path:
    """Copies it once under each name. No head is replaced."""
    made = job.folder / Path(outcome.made).name
    noun, folder, _ = _kept(job)
    if not made.is_file():
        raise PlutoError(f"{made} is gone. Train the {noun} again.")
    find_files(str(made)) if noun == BACKBONE else head_kind(made)  # A damaged one is refused here.
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        name = name.strip() or name_for_head(job, outcome)
        if same := next((head for head in _copies(job, made) if head.stem == name), None):
            return same
        path = new_path(name, *_kept(job))
        copy_whole(made, path)
    return path


def _copies(job: Job, made: Path) -> list[Path]:
    return [head for head in _kept(job)[2] if made.is_file() and head.is_file() and filecmp.cmp(head, made, False)]
