"""The check and the work of a `mil` job."""

from pathlib import Path

from napari_pluto.models.heads.classifier import load_classifier
from napari_pluto.plots import as_pixels
from napari_pluto.progress import Progress
from pluto_training.common.reporter import Reporter
from pluto_training.jobs.kind import Outcome
from pluto_training.jobs.verdict import judge_classifier, unpaired_margin
from pluto_training.mil.labels import meaning
from pluto_training.mil.plots import confusion_plot, roc_plot
from pluto_training.mil.settings import MilSettings
from pluto_training.mil.slides import EmbedAll
from pluto_training.mil.study import Study, plan_study, run_study, score_table


def check(settings: MilSettings, progress: Progress) -> str:
    study = plan_study(settings, progress)
    return " ".join(f"{len(table.slides):,} slides of {len(table.classes)} classes." for table in study.tables[:1])


def run(settings: MilSettings, reporter: Reporter, embed_all: EmbedAll | None = None) -> Outcome:
    """Embeddings and finished folds are kept, so a stop loses at most the fold under way."""
    study = plan_study(settings, reporter)
    trained = run_study(study, reporter.head, reporter, embed_all)
    start, report = settings.start_from.stem if settings.start_from else "", reporter.head.with_suffix(".report.html")
    for each in filter(None, (trained.out_of_fold, trained.outside)):
        reporter.picture(each.title, {"ROC": as_pixels(roc_plot(each)), "Confusion": as_pixels(confusion_plot(each))})
    if not (judged := trained.outside or trained.out_of_fold):
        return judge_classifier({}, {}, "", start, report.name)
    held_out = f"{len(judged.bags.names):,} {'test' if trained.outside else 'held-out'} slides"
    before = _scores_before(study, reporter)
    margin = unpaired_margin(judged.bags.labels, before, judged.scores)
    return judge_classifier(before, judged.scores, held_out, start, report.name, margin)


def evaluate_head(
    head: Path,
    data: Path,
    progress: Progress,
    mpp: float | None = None,
    device: str = "auto",
    slides: Path | None = None,
    embeddings: Path | None = None,
    embed_all: EmbedAll | None = None,
) -> dict[str, float]:
    """`auroc`, `f1` and `balanced_accuracy` on a table of labels, and how many `slides` it has."""
    job = MilSettings(data=data, slides=slides, embeddings=embeddings, mpp=mpp, device=device)
    return score_table(load_classifier(head), job, progress, embed_all)


def _scores_before(study: Study, reporter: Reporter) -> dict[str, float]:
    """Score the head that training started from, on the slides that score the new one."""
    job, start = study.job, study.start
    if not (start and study.tables and {*map(meaning, study.tables[0].classes)} <= {*map(meaning, start.card.classes)}):
        return {}
    reporter.stage("Scoring the head that training started from")
    if job.test:
        test = job.model_copy(update={"data": job.test, "slides": job.test_slides or job.slides})
        return score_table(start, test, reporter)
    if any(credit.name == job.data.name for credit in start.card.training_data):
        reporter.note(f"The first head was trained on a {job.data.name} too. Slides it has seen flatter both scores.")
    return score_table(start, job, reporter)
