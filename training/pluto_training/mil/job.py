"""The data check and the runner of a `mil` job."""

from pathlib import Path

from napari_pluto.models.heads.classifier import load_classifier
from napari_pluto.plots import as_pixels
from napari_pluto.progress import Progress
from pluto_training.common.reporter import Reporter
from pluto_training.jobs.kind import Outcome
from pluto_training.jobs.verdict import judge_classifier, unpaired_margin
from pluto_training.mil.head import fit_mil, score_table
from pluto_training.mil.labels import normalised
from pluto_training.mil.plan import MilPlan, plan_mil
from pluto_training.mil.plots import confusion_plot, roc_plot
from pluto_training.mil.settings import MilSettings


def check(settings: MilSettings, progress: Progress) -> str:
    plan = plan_mil(settings, progress)
    return " ".join(f"{len(table.slides):,} slides of {len(table.classes)} classes." for table in plan.tables[:1])


def run(settings: MilSettings, reporter: Reporter) -> Outcome:
    """Embeddings and finished folds are kept, so a stop loses at most the fold under way."""
    plan = plan_mil(settings, reporter)
    trained = fit_mil(plan, reporter.head, reporter)
    start, report = settings.start_from.stem if settings.start_from else "", reporter.head.with_suffix(".report.html")
    for each in filter(None, (trained.out_of_fold, trained.test)):
        reporter.picture(each.title, {"ROC": as_pixels(roc_plot(each)), "Confusion": as_pixels(confusion_plot(each))})
    if not (judged := trained.test or trained.out_of_fold):
        return judge_classifier({}, {}, "", start, report.name)
    held_out = f"{len(judged.bags.names):,} {'test' if trained.test else 'held-out'} slides"
    before = _scores_before(plan, reporter)
    margin = unpaired_margin(judged.bags.labels, before, judged.scores)
    return judge_classifier(before, judged.scores, held_out, start, report.name, margin)


def evaluate_head(
    head: Path,
    data: Path,
    reporter: Reporter,
    mpp: float | None = None,
    device: str = "auto",
    slides: Path | None = None,
    embeddings: Path | None = None,
) -> dict[str, float]:
    """`auroc`, `f1` and `balanced_accuracy` on a table of labels, and how many `slides` it has."""
    job = MilSettings(data=data, slides=slides, embeddings=embeddings, mpp=mpp, device=device)
    return score_table(load_classifier(head), job, reporter)


def _scores_before(plan: MilPlan, reporter: Reporter) -> dict[str, float]:
    """Score the head that training started from, on the slides that score the new one."""
    job, start = plan.job, plan.start
    if not (
        start and plan.tables and {*map(normalised, plan.tables[0].classes)} <= {*map(normalised, start.card.classes)}
    ):
        return {}
    reporter.stage("Scoring the head that training started from")
    if job.test:
        test = job.model_copy(update={"data": job.test, "slides": job.test_slides or job.slides})
        return score_table(start, test, reporter)
    if any(credit.name == job.data.name for credit in start.card.training_data):
        reporter.note(f"The first head was trained on a {job.data.name} too. Slides it has seen flatter both scores.")
    return score_table(start, job, reporter)
