"""A run from end to end: train, write the head, and set it beside the one it started from on the held-out part."""

from collections.abc import Mapping
from functools import partial
from typing import TypeVar

from napari_pluto.arrays import Pixels
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.head_file import save_head
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.models.runtime.device import choose_device
from pluto_training.common.datasets import count_objects
from pluto_training.common.loop.fit import report_to
from pluto_training.common.reporter import Reporter
from pluto_training.instances.job import NucleiSettings, recipe_of
from pluto_training.instances.pictures import outlined, palette
from pluto_training.instances.run import InstanceRun
from pluto_training.instances.scoring.margin import gain_margin
from pluto_training.instances.scoring.metrics import mean_scores
from pluto_training.instances.scoring.validation import find
from pluto_training.instances.verdict import deciding_score, judge, named
from pluto_training.jobs.kind import Outcome

_SCENES = 3
Item = TypeVar("Item")


def run_job(job: NucleiSettings, reporter: Reporter) -> Outcome:
    out, runs, on_step = reporter.head, reporter.checkpoints, report_to(reporter, named)
    reporter.stage("Reading the data")
    recipe = recipe_of(job, on_cpu=choose_device(job.device).type == "cpu")
    start_from = job.start_from and find_head(job.start_from)
    run = InstanceRun(job.data, recipe, start_from, job.device, reporter)
    old = run.find_held_out(run.start, partial(reporter.stage, "Scoring the old head")) if run.start else {}
    before = run.scores_of(old, run.start.card) if run.start else {}
    reporter.validation(0, {name: named(scores) for name, scores in before.items()})
    metric = deciding_score(mean_scores(before.values()), run.card.kind)
    reporter.stage("Training")
    has_classes = any(each.classes is not None and each.classes.any() for each in _joined(run.validation))
    chosen_by = "mpq" if has_classes and len(run.card.classes) > 1 else metric
    trained = run.train(runs, on_step, partial(reporter.stage, "Fitting the outlines' thresholds"), chosen_by)
    new = run.find_held_out(trained, partial(reporter.stage, "Scoring the new head"))
    after, held_out = run.scores_of(new, trained.card), _joined(run.validation)
    _show(run, trained, palette(job.data, run.card.classes), reporter)
    save_head(out, trained.head, trained.card.model_copy(update={"scores": after}))
    if recipe.test:
        from pluto_training.instances.scoring.evaluate import add_test_scores  # Needs the slide libraries.

        reporter.stage("Scoring the test sets")
        add_test_scores(out, job.data, recipe.test, job.device)
    objects, start = sum(map(count_objects, held_out)), f"'{start_from.stem}'" if start_from else ""
    was, now = ([found.instances for found in _joined(each)] for each in (old, new))
    margin = gain_margin(held_out, was, now, metric) if old else 0
    means = mean_scores(before.values()), mean_scores(after.values())
    return judge(*means, margin, run.data, objects, run.card.kind, start)


def _joined(sets: Mapping[str, list[Item]]) -> list[Item]:
    return [each for some in sets.values() for each in some]


def _show(run: InstanceRun, trained: Segmenter, colours: Pixels, reporter: Reporter) -> None:
    """The first held-out images that have objects, whichever head does better on them."""
    samples = {each.name: each for some in run.validation.values() for each in some if count_objects(each)}
    for sample in list(samples.values())[:_SCENES]:
        reporter.stage("Drawing the held-out images")
        views = {}
        for name, segmenter in (("Before", run.start), ("After", trained)):
            if segmenter:
                found = find(segmenter, sample)
                classes = found.classes if segmenter.card.classes == run.card.classes else None
                views[name] = outlined(sample, found.instances, classes, run.card.mpp, colours)
        views["Your labels"] = outlined(sample, sample.instances, sample.classes, run.card.mpp, colours)
        reporter.picture(sample.name, views)
