"""A kind of job that the product has never heard of, offered as another package would offer it."""

import os
import time
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import Record
from napari_pluto.wording import option
from pluto_training.common.reporter import Stopped
from pluto_training.jobs.folder import STOP_FILE, job_folders
from pluto_training.jobs.kind import Chooser, JobKind, JobSettings, Outcome
from pluto_training.jobs.kinds import offered_kinds


class Pace(Record):
    rate: float = Field(0.00005, gt=0)
    """How <fast> it learns."""
    widths: tuple[int, ...] = (1, 2)
    seed: int | None = None


class CountingRecipe(Record):
    description: str = ""
    pace: Pace = Pace(widths=(3,))
    is_loud: bool = False


class CountingSettings(JobSettings):
    data: Path
    start_from: Annotated[Path | None, Chooser("head", "tiles")] = None
    steps: int = Field(12, ge=1)
    wait_at: int | None = None
    """It stays at this step until its data has a file called go."""
    way: Literal["up", "crash", "deaf"] = Field("up", json_schema_extra={"up": "Upwards"})
    recipe: CountingRecipe = CountingRecipe()


def check(settings, progress):
    if not settings.data.is_dir():
        raise PlutoError(f"{settings.data.name} is no folder. Give {option('data')} another.")
    if settings.recipe.pace.widths == (0,):
        raise PlutoError(f"That is too narrow. Give {option('widths')} more.")
    print("Looking.")
    if (settings.data / "odd").exists():
        progress.warn(f"Some {option('data')} is odd.")
    return "All is there."


def run(settings, reporter):
    """It saves a checkpoint at every fifth step, and when it is stopped."""
    checkpoint = reporter.folder / "checkpoint"
    warnings.warn("The data is made up.", stacklevel=1)  # As another library would.
    if settings.way == "crash":
        raise KeyError("up\nwards")
    while settings.way == "deaf":
        time.sleep(1)
    reporter.scores(0, {"Probe": 0.5})
    for step in range(int(checkpoint.read_text()) + 1 if checkpoint.exists() else 1, settings.steps + 1):
        try:
            reporter.step(step, settings.steps, {"DINO": 1 / step, "$iBOT^": 2 / step, "Lost": float("nan")})
            if step % 3 == 0:
                reporter.scores(step, {"Probe": 0.5 - step / 100})
                reporter.picture("Attention", {"Before": _flat(0), "After": _flat(step)})
                reporter.alarm("The <b>features</b> have collapsed.")
            while step == settings.wait_at and not (settings.data / "go").exists():
                reporter.check()
                time.sleep(0.02)
        except Stopped:
            _save(checkpoint, step)
            raise
        if step % 5 == 0:
            _save(checkpoint, step)
    return Outcome(
        verdict="It is worse.", is_worse=True, before={"Probe": 0.5}, after={"Probe": 0.38}, made="checkpoint"
    )


def _flat(value):
    return np.full((20, 30, 3), value, np.uint8)


def _save(path, step):
    with replacing(path) as scratch:
        scratch.write_text(str(step))


COUNTING = JobKind(
    "counting",
    "Counting",
    CountingSettings,
    ("data", "steps"),
    "made.job:check",
    "made.job:run",
    settled_by_start=("way",),
)


@contextmanager
def installed(folder, monkeypatch):
    (info := folder / "counting-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: counting\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[napari_pluto.jobs]\ncounting = made.job:COUNTING\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(Path(__file__).parents[1])]), prepend=os.pathsep)
    offered_kinds.cache_clear()
    try:
        yield COUNTING
    finally:
        for run_folder in job_folders():  # A test that fails must leave no process behind.
            (run_folder / STOP_FILE).touch()
        offered_kinds.cache_clear()
