"""A run from end to end: train, write the head, and set it beside the one it started from on the held-out part."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Protocol

from napari_pluto.arrays import Pixels
from napari_pluto.models.cards import find_head
from napari_pluto.models.device import choose_device
from napari_pluto.models.head_file import save_head
from napari_pluto.models.segmenter import Segmenter
from pluto_training.datasets import count_objects
from pluto_training.instances import InstanceRun
from pluto_training.job_kind import Outcome
from pluto_training.job_report import Reporter
from pluto_training.job_verdict import HEAD_FILE
from pluto_training.loop import Scores, Step
from pluto_training.metrics import mean_scores
from pluto_training.tuning_job import NucleiJob, recipe_of
from pluto_training.tuning_pictures import outlined, palette
from pluto_training.tuning_verdict import judge, named
from pluto_training.validation import find

_SCENES = 3


class Watcher(Protocol):
    """A job's `Reporter`, or the terminal. `stage` and `step` may raise to stop the run."""

    def stage(self, title: str, done: int = 0, total: int = 0) -> None: ...
    def step(self, number: int, total: int, losses: Mapping[str, float]) -> None: ...
    def scores(self, step: int, scores: Mapping[str, float], of: str = "") -> None: ...
    def picture(self, title: str, views: Mapping[str, Pixels]) -> None: ...


def run_job(job: NucleiJob, reporter: Reporter) -> Outcome:
    outcome = run_to(job, reporter.folder / HEAD_FILE, reporter.folder / "checkpoints", reporter)
    return outcome.model_copy(update={"made": HEAD_FILE})


def run_to(job: NucleiJob, out: Path, runs: Path, watcher: Watcher) -> Outcome:
    """Write the head to `out`. The same call carries on from the checkpoint under `runs`."""

    def report(step: int, scores: Scores) -> None:
        for name, values in scores.items():
            watcher.scores(step, named(values), name if len(scores) > 1 else "")

    def on_step(step: Step) -> None:
        try:
            watcher.step(step.number, step.total, {"Loss": step.loss})
        finally:  # A stop must not lose the scores of its own step.
            report(step.number, step.validation or {})

    watcher.stage("Reading the data")
    recipe = recipe_of(job, on_cpu=choose_device(job.device).type == "cpu")
    start_from = job.start_from and find_head(job.start_from)
    run = InstanceRun(job.data, recipe, start_from, job.device)
    before: Scores = {}
    if run.start:
        before = run.validate(run.start, partial(watcher.stage, "Scoring the old head"))
        report(0, before)
    watcher.stage("Training")
    trained = run.train(runs, on_step, partial(watcher.stage, "Fitting the outlines' thresholds"))
    after = run.validate(trained, partial(watcher.stage, "Scoring the new head"))
    _show(run, trained, palette(job.data, run.card.classes), watcher)
    save_head(out, trained.head, trained.card.model_copy(update={"scores": after}))
    if recipe.test:
        from pluto_training.evaluate import add_test_scores  # Needs the slide libraries.

        watcher.stage("Scoring the test sets")
        add_test_scores(out, job.data, recipe.test, job.device)
    objects = sum(count_objects(sample) for samples in run.validation.values() for sample in samples)
    start = f"'{start_from.stem}'" if start_from else ""
    return judge(mean_scores(before.values()), mean_scores(after.values()), run.data, objects, run.card.kind, start)


def _show(run: InstanceRun, trained: Segmenter, colours: Pixels, watcher: Watcher) -> None:
    """The first held-out images that have objects, whichever head does better on them."""
    samples = {each.name: each for some in run.validation.values() for each in some if count_objects(each)}
    for sample in list(samples.values())[:_SCENES]:
        watcher.stage("Drawing the held-out images")
        views = {}
        for name, segmenter in (("Before", run.start), ("After", trained)):
            if segmenter:
                found = find(segmenter, sample)
                classes = found.classes if segmenter.card.classes == run.card.classes else None
                views[name] = outlined(sample, found.instances, classes, run.card.mpp, colours)
        views["Your labels"] = outlined(sample, sample.instances, sample.classes, run.card.mpp, colours)
        watcher.picture(sample.name, views)
