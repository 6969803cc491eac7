"""Pretraining as a kind of job. Free of torch until it runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveInt

from napari_pluto.progress import Progress
from pluto_training.common.reporter import Reporter
from pluto_training.jobs.kind import BACKBONE, Chooser, JobKind, JobSettings, Outcome
from pluto_training.pretraining.ranks import launched_ranks

if TYPE_CHECKING:
    from pluto_training.pretraining.plan import Plan


class PretrainSettings(JobSettings):
    """What is left at None comes from the recipe."""

    data: Path = Field(title="Tissue")
    """A folder of slides or images, at any depth. They need no labels."""
    more_data: tuple[Path, ...] = ()
    """Further slides, lists and folders."""
    probe: Path | None = Field(None, title="Labelled tiles")
    """One folder of pictures for each class. They score the backbone now and then, and the best is kept."""
    steps: PositiveInt | None = None
    """By default, an hour or two on a CPU."""
    backbone: str | None = Field(None, title="Start from")
    """A hub id, a timm name, a file, or "scratch". By default, dinov2-small-tissue."""
    mpp: float | None = Field(None, ge=0.05, le=100, title="Microns per pixel")
    """The files' own resolution. Give it only if they do not record it, or record it wrongly."""
    annotated_share: float | None = Field(None, ge=0, le=1)
    """The share of slides' tiles that lie on annotations, which are in files named after the slides."""
    probe_validation: Path | None = Field(None, title="Tiles to score")
    """Other labelled tiles, on which to score. By default, a part of the first."""
    recipe: Annotated[Path | None, Chooser("file", "*.toml")] = None
    """A TOML file of settings. A first line of base = "pretrain-cpu" takes the rest from that recipe."""


def plan_of(job: PretrainSettings, on_cpu: bool, folder: Path | None = None) -> "Plan":
    from pluto_training.pretraining.plan import Changes, find_recipe, make_plan, settled_recipe

    changes = Changes(job.backbone, job.steps, job.probe, job.probe_validation, job.annotated_share)
    return make_plan(
        [job.data, *job.more_data], settled_recipe(find_recipe(job.recipe, on_cpu), changes, folder), job.mpp
    )


def check(job: PretrainSettings, progress: Progress) -> str:
    from pluto_training.pretraining.survey import survey

    return survey(plan_of(job, on_cpu=True), progress)


def run(job: PretrainSettings, reporter: Reporter) -> Outcome:
    from napari_pluto.models.runtime.device import choose_device
    from pluto_training.pretraining.pretrain import pretrain

    plan = plan_of(job, choose_device(job.device).type == "cpu", reporter.folder)
    return pretrain(
        plan, reporter.folder, job.device, reporter.stopping, reporter if launched_ranks().own == 0 else None
    )


PRETRAIN = JobKind(
    "pretrain",
    "Backbone (pretraining)",
    PretrainSettings,
    up_front=("data", "probe", "steps"),
    checker=f"{__name__}:check",
    runner=f"{__name__}:run",
    head_kind=BACKBONE,
    left_out=("more_data",),
)
