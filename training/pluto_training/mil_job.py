"""The check and the work of a `mil` job."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari_pluto.inference.embed import embed
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.plots import as_pixels
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from pluto_training.job_classifiers import MilSettings
from pluto_training.job_kind import Outcome
from pluto_training.job_report import Reporter
from pluto_training.job_verdict import HEAD_FILE, judge_classifier, named
from pluto_training.mil_labels import meaning
from pluto_training.mil_plots import confusion_plot, roc_plot
from pluto_training.mil_recipe import MilStep
from pluto_training.mil_study import MilJob, Study, evaluate_head, plan_study, run_study


def check(settings: MilSettings) -> str:
    study = _plan(settings)
    return " ".join(f"{len(table.slides):,} slides of {len(table.classes)} classes." for table in study.tables[:1])


def run(settings: MilSettings, reporter: Reporter) -> Outcome:
    """Embeddings and finished folds are kept, so a stop loses at most the fold under way."""
    study = _plan(settings)

    def embed_all(slides: Sequence[ListedSlide], tiles: EmbeddingSettings) -> None:
        def tell(slides_done: int, *_: int) -> None:
            reporter.stage("Embedding slides", slides_done, len(slides))

        for number, slide in enumerate(slides):
            on_progress = partial(tell, number)
            opened = open_slide(slide.path, slide.mpp)
            embed(opened, tiles, out=settings.embeddings, device=settings.device, on_progress=on_progress)

    def on_step(step: MilStep) -> None:
        if step.loss is not None:
            reporter.step(step.number, step.total, {"Loss": step.loss}, step.stage)
        elif step.validation:
            reporter.scores(step.number, named(step.validation["held out"]))
        else:
            reporter.stage(step.stage.partition(",")[0])

    _, trained = run_study(study, reporter.folder / HEAD_FILE, embed_all, on_step)
    start, report = settings.start_from.stem if settings.start_from else "", Path(HEAD_FILE).with_suffix(".report.html")
    for each in filter(None, (trained.out_of_fold, trained.outside)):
        reporter.picture(each.title, {"ROC": as_pixels(roc_plot(each)), "Confusion": as_pixels(confusion_plot(each))})
    if not (judged := trained.outside or trained.out_of_fold):
        return judge_classifier({}, {}, "", start, report.name)
    held_out = f"{len(judged.bags.names):,} {'test' if trained.outside else 'held-out'} slides"
    return judge_classifier(_scores_before(study, reporter), judged.scores, held_out, start, report.name)


def _plan(settings: MilSettings) -> Study:
    same = ("test", "slides", "test_slides", "embeddings", "start_from", "mpp", "device")
    return plan_study(
        MilJob(settings.data, settings.recipe, settings.embedding, **{name: getattr(settings, name) for name in same})
    )


def _scores_before(study: Study, reporter: Reporter) -> dict[str, float]:
    """Of the head that training started from, on the slides that judge the new one."""
    job, start = study.job, study.start
    if not (start and study.tables and {*map(meaning, study.tables[0].classes)} <= {*map(meaning, start.card.classes)}):
        return {}
    reporter.stage("Scoring the head that training started from")
    if job.test:
        return evaluate_head(start, replace(job, data=job.test, slides=job.test_slides or job.slides))
    if any(credit.name == job.data.name for credit in start.card.training_data):
        reporter.note(f"The first head was trained on a {job.data.name} too. Slides it has seen flatter both scores.")
    return evaluate_head(start, job)
