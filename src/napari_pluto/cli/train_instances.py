"""A nuclei, gland or cell-types run, shown in the terminal."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import Progress

from napari_pluto.arrays import Pixels
from napari_pluto.atomic import replacing
from napari_pluto.cli.describe import describe_head
from napari_pluto.cli.terminal import printable, progress_bar, say

if TYPE_CHECKING:
    from pluto_training.job_kind import Outcome
    from pluto_training.tuning_job import NucleiJob
    from pluto_training.types_job import TypesJob


class _Terminal:
    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("", total=None)
        self.scenes: dict[str, Mapping[str, Pixels]] = {}

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        self._bar.update(self._task, description=title)
        if total:
            self._bar.update(self._task, completed=done, total=total)

    def step(self, number: int, total: int, losses: Mapping[str, float]) -> None:
        self._bar.update(self._task, completed=number, total=total, description=f"Training, loss {losses['Loss']:.3f}")

    def scores(self, step: int, scores: Mapping[str, float], of: str = "") -> None:
        values = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        say(f"Step {step}, {of or 'held out'}: {values}")

    def picture(self, title: str, views: Mapping[str, Pixels]) -> None:
        self.scenes[title] = views


def train_in_terminal(job: "NucleiJob", out: Path) -> None:
    from pluto_training.tuning_job import recipe_of

    recipe_of(job, on_cpu=True)  # A fault in it is told before torch's slow import.

    from pluto_training.tuning import run_to

    _run(partial(run_to, job), out)


def train_types_in_terminal(job: "TypesJob", out: Path) -> None:
    from pluto_training.types_job import plan_types

    plan = plan_types(job)  # Likewise.

    from pluto_training.types_training import run_to

    _run(partial(run_to, plan), out)


def _run(run_to: Callable[[Path, Path, _Terminal], "Outcome"], out: Path) -> None:
    from pluto_training.tuning_pictures import sheet

    runs = out.with_suffix(".runs")
    with progress_bar() as bar:
        outcome = run_to(out, runs, terminal := _Terminal(bar))
    print(describe_head(out), end="\n\n")
    if outcome.before:
        print(f"  {'held out':<18}{'before':>8}{'after':>8}")
        for name, after in outcome.after.items():
            before = f"{outcome.before[name]:.3f}" if name in outcome.before else ""
            print(f"  {name:<18}{before:>8}{after:>8.3f}")
    print(printable(outcome.verdict))
    if terminal.scenes:
        with replacing(page := runs / "held-out.png") as scratch:
            sheet(terminal.scenes).save(scratch, format="png")
        print(printable(f"Pictures of the held-out part: {page}"))
