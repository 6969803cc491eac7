"""`job`: the Train tab's jobs, from a shell."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from napari_pluto.cli.terminal import printable, say
from napari_pluto.errors import PlutoError
from napari_pluto.wording import worded_for

if TYPE_CHECKING:
    from pluto_training.jobs.folder import TrainingJob

app = typer.Typer(help="Run, list, stop and resume the training jobs of the Train tab.", rich_markup_mode=None)

_WORDING: Final = "python"
"""A job's settings are given as NAME=VALUE, which is how Python's arguments are named."""

Kind = Annotated[
    str, typer.Argument(help="nuclei, glands, cell-types, regions, tiles, mil, pretrain, or a kind of another package.")
]
Run = Annotated[str, typer.Argument(help="A job's name, as 'job list' gives it, or its run folder.")]


@app.command()
def run(
    kind: Kind,
    out: Annotated[Path, typer.Option(help="The run folder, for the log, checkpoints, metrics and head.")],
    settings: Annotated[list[str] | None, typer.Argument(help="NAME=VALUE. 'job settings KIND' lists them.")] = None,
    recipe: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
) -> None:
    """Run a job in the foreground. The same command resumes it."""
    from pluto_training.jobs.command import settings_from_words
    from pluto_training.jobs.folder import SETTINGS_FILE, job_at
    from pluto_training.jobs.kinds import find_kind

    found = find_kind(kind)
    given = settings_from_words(found, settings or (), recipe)
    if not (out / SETTINGS_FILE).exists():  # Check first, so that a mistyped command leaves the folder free.
        with warnings.catch_warnings(action="ignore"), worded_for(_WORDING):  # The job repeats its warnings.
            found.check(given)
    _run_to_end(job_at(out, found, given))


@app.command()
def resume(job: Run) -> None:
    """Carry on a stopped job in the foreground."""
    _run_to_end(_find(job))


@app.command()
def stop(job: Run) -> None:
    """Ask a job to save a checkpoint and stop."""
    from pluto_training.jobs import process

    found = _find(job)
    if not found.status().is_active:
        raise PlutoError(f"{found.name} is not running.")
    process.stop(found)


@app.command("list")
def list_jobs() -> None:
    """List the Train tab's jobs."""
    from pluto_training.jobs.folder import job_folders, read_job

    for folder in sorted(job_folders()):
        try:
            status = read_job(folder).status()
            about = f"{status.state:<13}{status.outcome.verdict if status.outcome else status.cause}"
        except PlutoError as error:
            about = str(error)
        print(printable(f"{folder.name:<14} {about}".rstrip()))


@app.command("settings")
def show_settings(kind: Kind) -> None:
    """List a kind's settings, with their defaults."""
    from pluto_training.jobs.kinds import find_kind
    from pluto_training.jobs.settings import list_settings

    for name, setting in list_settings(find_kind(kind)).items():
        print(f"{name} (needed)" if setting.field.is_required() else f"{name}={setting.spell(setting.default)}")
        if setting.field.description:
            print(f"    {' '.join(setting.field.description.split())}")


def _find(job: str) -> "TrainingJob":
    from pluto_training.jobs.folder import job_folders, read_job

    return read_job(next((folder for folder in job_folders() if folder.name == job), Path(job)))


def _run_to_end(job: "TrainingJob") -> None:
    from pluto_training.jobs.process import run_here

    if not (outcome := job.status().outcome):
        with worded_for(_WORDING):
            ending = run_here(job, say)
        if not (outcome := ending.outcome):
            raise PlutoError(ending.cause or "The job was stopped. The same command resumes it.")
    print(printable(outcome.verdict))
    for name, after in outcome.after.items():
        before = f"{outcome.before[name]:.3f} before, " if name in outcome.before else ""
        print(printable(f"  {name}: {before}{after:.3f}{before and ' after'}"))
    for name in filter(None, (outcome.made, outcome.report)):
        print(printable(str(job.folder / name)))
