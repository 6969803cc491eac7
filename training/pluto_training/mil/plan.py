"""Checking a MIL job's tables, and settling its tiles and folds. Free of torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.heads.classifier import Classifier, load_classifier
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option
from pluto_training.mil.cases import case_numbers, read_cases
from pluto_training.mil.folds import assign_folds
from pluto_training.mil.labels import LabelTable, normalised, read_labels
from pluto_training.mil.recipe import MilRecipe
from pluto_training.mil.settings import MilSettings
from pluto_training.mil.slides import (
    check_slides,
    label_and_group_numbers,
    missing_slides,
    settings_of_files,
    settings_of_imports,
)


@dataclass(frozen=True)
class MilPlan:
    """A job that has passed its checks."""

    job: MilSettings
    settings: EmbeddingSettings
    tables: tuple[LabelTable, ...]
    """The training table and then any test table. Made bags and cases of pictures have none."""
    folds: Labels | None
    start: Classifier | None


def plan_mil(job: MilSettings, progress: Progress = SILENT) -> MilPlan:
    start = load_classifier(job.start_from) if job.start_from else None
    if job.recipe.made_bags:
        if job.test or job.recipe.folds:
            raise PlutoError(
                "Made bags share tiles, so only their validation bags can score them. "
                f"Leave out {option('folds')} and {option('test')}."
            )
        return MilPlan(job, _settings(job, start, ()), (), None, start)
    if cases := job.recipe.cases:
        if job.test:
            raise PlutoError(f"The recipe's cases name their own test folder. Leave out {option('test')}.")
        labels, groups = case_numbers(read_cases(job.data, cases, cases.train), cases)
        folds = _folds(labels, groups, tuple(cases.classes), "case", job.recipe, progress)
        return MilPlan(job, _settings(job, start, ()), (), folds, start)
    tables = [read_labels(job.data, job.slides, job.mpp, progress=progress)]
    if job.test:
        tables.append(read_labels(job.test, job.test_slides or job.slides, job.mpp, tables[0].classes, progress))
    faults, folds = [*map(missing_slides, tables), *(_overlap(tables[0], test, progress) for test in tables[1:])], None
    try:
        unit = "patient" if tables[0].slides[0].group else "slide"
        folds = _folds(*label_and_group_numbers(tables[0]), tables[0].classes, unit, job.recipe, progress)
    except PlutoError as error:
        faults.append(str(error))
    if any(faults):
        raise PlutoError(" ".join(filter(None, faults)))
    settings = _settings(job, start, tables)
    check_slides(tables, settings, progress)
    settings = settings_of_imports(tables[0], settings, job.project, progress)
    return MilPlan(job, settings, tuple(tables), folds, start)


def _folds(
    labels: Labels, groups: Labels, classes: Sequence[str], unit: str, recipe: MilRecipe, progress: Progress
) -> Labels | None:
    if recipe.folds == 0:
        return None
    return assign_folds(labels, groups, classes, recipe.folds, recipe.schedule.seed, unit, progress)


def _overlap(train: LabelTable, test: LabelTable, progress: Progress) -> str:
    known = {slide.identity for slide in train.slides}
    if shared := [slide.name for slide in test.slides if slide.path and slide.identity in known]:
        return f"{test.path.name} lists slides that are trained on: {', '.join(shared)}. Keep each in one table."
    patients = {normalised(slide.group) for slide in train.slides if slide.group}
    # Only a warning, since two hospitals may both number their patients from 1.
    if both := sorted({slide.group for slide in test.slides if slide.group and normalised(slide.group) in patients}):
        progress.warn(f"These patients are in both tables, which flatters the test: {', '.join(both)}.")
    return ""


def _settings(job: MilSettings, start: Classifier | None, tables: Sequence[LabelTable]) -> EmbeddingSettings:
    found = start.card.embedding if start else settings_of_files(tables)
    base = job.recipe.embedding or found or EmbeddingSettings()
    fields = base.model_dump()
    if not base.names_backbone:
        fields["backbone"] = found.backbone if found and base.suits(found.backbone) else None
    if not base.suits(job.embedding.get("backbone", base.backbone)):
        fields["patch_size"] = None
    if base.stride == base.tile_size:
        fields["stride"] = None
    settings = EmbeddingSettings(**fields | job.embedding)
    if start and settings.model_dump(exclude={"backbone"}) != start.card.embedding.model_dump(exclude={"backbone"}):
        raise PlutoError("The head to start from brings its own tile and patch sizes. Give no others.")
    return settings
