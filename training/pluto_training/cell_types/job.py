"""The settings of a cell-types job, and its data, checked before the long work. Free of torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import DataCredit, find_head_of_kind
from napari_pluto.models.cell_types.head import KIND, MAX_TYPES, TypesHead, load_types_head
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option
from pluto_training.cell_types.data import TypedImages, labelled_nuclei_of, read_typed
from pluto_training.cell_types.recipe import TypesRecipe, TypesSource
from pluto_training.common.class_names import split_names
from pluto_training.common.datasets import Sample, fingerprint
from pluto_training.common.hold_out import Split, about_held_out, by_origin, learnt_by
from pluto_training.common.recipe_files import read_recipe_as
from pluto_training.jobs.kind import Chooser, JobKind, JobSettings

_FEW = 10


class CellTypesSettings(JobSettings):
    data: Path = Field(title="Data set")
    """Nuclei that were exported with classes, or any folder with images/ and points/."""
    start_from: Annotated[Path | None, Chooser("head", KIND)] = Field(None, title="Start from")
    """The head to fine-tune, which is best for up to a few thousand nuclei."""
    mpp: float | None = Field(None, ge=0.05, le=100, title="Microns per pixel")
    """The images' resolution. An exported data set records its own."""
    steps: PositiveInt | None = None
    """The most iterations in one fit. By default 100."""
    classes: str | None = None
    """Names for the values 1, 2, ... in classes/, between commas. An exported data set has its own."""
    backbone: str | None = None
    """Of a new head: a hub id, a timm name or a file. By default facebook/dinov2-small."""
    recipe: Annotated[Path | None, Chooser("file", "*.toml")] = None
    """A TOML file with any other settings."""


@dataclass(frozen=True)
class Part:
    """One source's images, with their types numbered as the plan's."""

    source: TypesSource
    name: str
    split: Split

    def credit(self, is_all_learnt: bool) -> DataCredit:
        learnt = self.split.training + (self.split.held_out if is_all_learnt else [])
        samples = {each.name: each for each in learnt}
        return self.source.credited(self.name, len(samples), "typed nuclei", map(fingerprint, samples.values()))


@dataclass(frozen=True)
class TypesPlan:
    job: CellTypesSettings
    recipe: TypesRecipe
    start: TypesHead | None
    classes: tuple[str, ...]
    parts: list[Part]
    tests: dict[str, TypedImages]

    @property
    def held_out(self) -> list[Sample]:
        return [sample for part in self.parts for sample in part.split.held_out]

    @property
    def about_held_out(self) -> str:
        return about_held_out(part.split for part in self.parts)

    def counts(self, samples: list[Sample]) -> list[int]:
        labels = np.concatenate([[-1], *(labelled_nuclei_of(sample).labels for sample in samples)])
        return np.bincount(labels + 1, minlength=len(self.classes) + 1)[1:].tolist()


def plan_types(job: CellTypesSettings, progress: Progress = SILENT) -> TypesPlan:
    """Raises a `PlutoError` for whatever in the data would make the run fail."""
    start = load_types_head(find_head_of_kind(job.start_from, KIND)) if job.start_from else None
    recipe = read_recipe_as(TypesRecipe, job.recipe) if job.recipe else TypesRecipe()
    tokens = start.card.tokens if start else recipe.tokens
    if start and job.backbone:
        raise PlutoError(f"A tuned head keeps its backbone. Leave out {option('backbone')}, or start from no head.")
    if not start and bool(recipe.network) != bool(tokens.network):
        raise PlutoError(
            "To train a network, the recipe needs both [tokens.network] and [network]. Give both, or neither."
        )
    given = job.model_dump(include={"steps", "backbone"}, exclude_none=True)
    if start:
        given["network"] = None  # Tuning changes only the last layer.
    elif recipe.network and job.steps:
        schedule = recipe.network.schedule.model_copy(update={"steps": job.steps})
        given["network"] = recipe.network.model_copy(update={"schedule": schedule})
    recipe = recipe.model_copy(update=given | {"tokens": tokens})
    classes = list(dict.fromkeys([*recipe.classes, *(start.card.classes if start else ())]))

    def read(source: TypesSource) -> TypedImages:
        names, head = split_names(job.classes) or source.classes, start.card if start else None
        return read_typed(job.data / source.path, job.mpp or source.mpp, tokens.mpp, names, head, progress).spelled_as(
            classes
        )

    sets = []
    for source in recipe.train:
        sets.append(read(source))
        classes += [name for name in dict.fromkeys(sets[-1].names.values()) if name not in classes]
    present = {name for each in sets for name in each.names.values()}
    if start and (dropped := [name for name in start.card.classes if name not in present]) and len(present) > 1:
        progress.warn(f"No nucleus is of the type {', '.join(dropped)}, so the new head will lack it.")
    classes = [name for name in classes if name in present]
    if not 2 <= len(classes) <= MAX_TYPES:
        raise PlutoError(f"{job.data} has {len(classes)} type of nucleus. Label from 2 to {MAX_TYPES} types.")
    if recipe.network and tokens.network:
        if unknown := sorted((recipe.leans | recipe.ihc_leans).keys() - set(classes)):
            raise PlutoError(f"The recipe's leans name {', '.join(unknown)}, and the types are {', '.join(classes)}.")
        tokens = tokens.model_copy(update={"network": tokens.network.model_copy(update={"types": len(classes)})})
        recipe = recipe.model_copy(update={"tokens": tokens})
    learnt = learnt_by(start.card if start else None)
    share = 0 if recipe.validation else recipe.hold_out
    parts = [
        Part(source, source.name_under(job.data), by_origin(each.numbered_as(classes), share, learnt))
        for source, each in zip(recipe.train, sets, strict=True)
    ]
    if recipe.validation:
        samples = read(recipe.validation).numbered_as(classes)
        parts.append(
            Part(
                recipe.validation, recipe.validation.name_under(job.data), Split([], samples, f"{len(samples)} images")
            )
        )
    tests = {source.name_under(job.data): read(source) for source in recipe.test}
    plan = TypesPlan(job, recipe, start, tuple(classes), parts, tests)
    counts = plan.counts([sample for part in parts for sample in part.split.training + part.split.held_out])
    if few := [name for name, count in zip(classes, counts, strict=True) if count < _FEW]:
        progress.warn(f"Fewer than {_FEW} nuclei are of the type {', '.join(few)}. Label more of them.")
    return plan


def check(job: CellTypesSettings, progress: Progress = SILENT) -> str:
    plan = plan_types(job, progress)
    count = sum(plan.counts([sample for part in plan.parts for sample in part.split.training]))
    return f"{count:,} nuclei of {len(plan.classes)} types to learn from. Held out: {plan.about_held_out}."


CELL_TYPES = JobKind(
    KIND,
    "Cell types",
    CellTypesSettings,
    up_front=("data", "start_from"),
    checker=f"{__name__}:check",
    runner="pluto_training.cell_types.training:run_job",
    head_kind=KIND,
    evaluator="pluto_training.cell_types.scores:evaluate_head",
    settled_by_start=("backbone",),
)
