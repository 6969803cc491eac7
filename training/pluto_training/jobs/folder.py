"""A run folder: a job's settings, whether it is running, and how it ended. Free of torch."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import Field

from napari_pluto import locations
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.models.cards import Record
from napari_pluto.versioned import read_versioned
from pluto_training.jobs.kind import JobKind, JobSettings, Outcome
from pluto_training.jobs.kinds import find_kind

FORMAT_VERSION = 1
SETTINGS_FILE, ENDING_FILE, LOG_FILE = "settings.json", "outcome.json", "log.txt"
LOCK_FILE, STARTING_FILE, STOP_FILE = ".lock", ".starting", ".stop"
_STARTING_SECONDS = 60

State = Literal["running", "stopping", "stopped", "interrupted", "failed", "finished"]


class _Description(Record):
    format_version: Literal[1] = 1
    kind: str
    created: float = Field(ge=0, le=1e11)
    settings: dict[str, Any]


class Ending(Record):
    format_version: Literal[1] = 1
    state: Literal["stopped", "failed", "finished"]
    cause: str = ""
    """Why it failed, in one line."""
    outcome: Outcome | None = None


@dataclass(frozen=True)
class Status:
    state: State
    cause: str = ""
    outcome: Outcome | None = None

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "stopping")


@dataclass(frozen=True)
class TrainingJob:
    folder: Path
    kind: JobKind
    settings: JobSettings
    created: float
    """Seconds since 1970."""

    @property
    def name(self) -> str:
        return self.folder.name

    def status(self) -> Status:
        # The states are tested in the order in which a job passes through them, so that none is missed.
        is_active = self._is_starting() or (not (self.folder / ENDING_FILE).exists() and self._is_locked())
        if is_active:
            return Status("stopping" if (self.folder / STOP_FILE).exists() else "running")
        if not (self.folder / ENDING_FILE).exists():
            return Status("interrupted", "Its process was killed, or the machine ran out of memory or was shut down.")
        try:
            ending = read_versioned(self.folder / ENDING_FILE, Ending, FORMAT_VERSION, cure="")
        except PlutoError as error:
            return Status("failed", str(error))
        return Status(ending.state, ending.cause, ending.outcome)

    def end(self, ending: Ending) -> None:
        _write(self.folder / ENDING_FILE, ending)

    def _is_starting(self) -> bool:
        """Whether it was launched but holds no lock yet. This times out, in case its process died unnoticed."""
        try:
            return abs(time.time() - (self.folder / STARTING_FILE).stat().st_mtime) < _STARTING_SECONDS
        except OSError:
            return False

    def _is_locked(self) -> bool:
        """A lock is tested because the system frees it when its process ends, whereas a process id may be reused."""
        if (self.folder / LOCK_FILE).exists():
            with suppress(PermissionError):
                try:
                    with FileLock(self.folder / LOCK_FILE, timeout=0):
                        pass
                except Timeout:
                    return True
        return False


def jobs_dir() -> Path:
    return locations.home().absolute() / "jobs"


def new_job(kind: JobKind, settings: JobSettings) -> TrainingJob:
    """Make a run folder among the user's jobs, numbered after the last of its kind."""
    jobs_dir().mkdir(parents=True, exist_ok=True)
    taken = (re.fullmatch(rf"{re.escape(kind.name)}-([0-9]+)", path.name) for path in jobs_dir().iterdir())
    numbers = count(max((int(found[1]) for found in taken if found), default=0) + 1)
    while True:
        with suppress(FileExistsError):
            (folder := jobs_dir() / f"{kind.name}-{next(numbers)}").mkdir()
            break
    return job_at(folder, kind, settings)


def job_at(folder: Path, kind: JobKind, settings: JobSettings) -> TrainingJob:
    """Make a run folder at this path, or reopen it if it holds a job with the same settings."""
    if not (folder / SETTINGS_FILE).exists():
        if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
            raise PlutoError(f"{folder} holds something else. Give a new folder.")
        fields = settings.model_dump(mode="json")
        _write(folder / SETTINGS_FILE, _Description(kind=kind.name, created=time.time(), settings=fields))
    job = read_job(folder)
    stored, given = (each.model_dump(exclude={"device"}) for each in (job.settings, settings))
    if job.kind.name != kind.name or stored != given:
        raise PlutoError(f"{folder} holds a job with other settings. Give a new folder.")
    return TrainingJob(job.folder, kind, settings, job.created)


def read_job(folder: Path) -> TrainingJob:
    if not (folder / SETTINGS_FILE).is_file():
        raise PlutoError(f"{folder} is no run folder, since it has no {SETTINGS_FILE}.")
    description = read_versioned(folder / SETTINGS_FILE, _Description, FORMAT_VERSION, cure="")
    kind = find_kind(description.kind)
    try:
        return TrainingJob(
            folder.resolve(), kind, kind.settings.model_validate(description.settings), description.created
        )
    except ValueError as error:
        raise PlutoError(f"The settings of {folder.name} cannot be used ({one_line(error)}).") from error


def job_folders() -> list[Path]:
    return [path.parent for path in jobs_dir().glob(f"[!.]*/{SETTINGS_FILE}")]


def _write(path: Path, record: Record) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(record.model_dump(mode="json"), indent=1), encoding="utf-8")
