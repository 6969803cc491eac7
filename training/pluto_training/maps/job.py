"""The settings of a regions job, and its data, checked before the long work. Free of torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head_of_kind
from napari_pluto.models.maps.card import BACKGROUND, KIND, MAX_CLASSES, MapCard, read_map_card
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.datasets.manifest import read_manifest
from napari_pluto.wording import count_of, option
from pluto_training.common.class_names import split_names
from pluto_training.common.datasets import require_fine_enough
from pluto_training.common.recipe_files import laid_over, read_tables, recipe_faults
from pluto_training.jobs.kind import Chooser, JobKind, JobSettings
from pluto_training.maps.masks import MaskedImages, hold_out, read_masks
from pluto_training.maps.recipe import MapRecipe
from pluto_training.maps.sources import Part, read_part

_TUNING = {"schedule": {"steps": 200, "rate": 0.0007, "self_training": 0.3}}
"""The head's own labels keep it as it was where the user has marked nothing."""


class RegionsSettings(JobSettings):
    data: Path = Field(title="Data set")
    """A map's masks that were exported, or any folder with images/ and masks/."""
    start_from: Annotated[Path | None, Chooser("head", KIND)] = Field(None, title="Start from")
    """The head to fine-tune. Starting from tissue-map needs far fewer masks and steps."""
    mpp: float | None = Field(None, ge=0.05, le=100, title="Microns per pixel")
    """The images' resolution. An exported data set records its own."""
    steps: PositiveInt | None = None
    """By default 200 from a head, and 300 from none."""
    classes: str | None = None
    """Names for the values 1, 2, ... in masks/, between commas. An exported data set has its own."""
    hold_out: float | None = Field(None, ge=0, le=0.5, title="Share held out")
    """The share of slides or images that is only scored. By default 0.2."""
    backbone: str | None = None
    """Of a new head: a hub id, a timm name or a file. By default dinov2-small-tissue."""
    recipe: Annotated[Path | None, Chooser("file", "*.toml")] = None
    """A TOML file with any other settings."""


@dataclass(frozen=True)
class MapPlan:
    recipe: MapRecipe
    """With its classes and colours filled in."""
    start: Path | None
    parts: list[Part]

    @property
    def about_held_out(self) -> str:
        count = sum(len(part.held_out) for part in self.parts)
        if count == 1 and any(
            p.held_out and p.held_out[0].pixels is p.training[0].pixels for p in self.parts if p.training
        ):
            return "one end of the image"
        return f"{count:,} of {count + sum(len(part.training) for part in self.parts):,} images" if count else "nothing"


def plan_regions(job: RegionsSettings, progress: Progress = SILENT) -> MapPlan:
    """Raises a `PlutoError` for whatever in the data would make the run fail."""
    start = find_head_of_kind(job.start_from, KIND) if job.start_from else None
    card = read_map_card(start) if start else None
    recipe = _recipe(job, card)
    known, colours = recipe.classes or (card.classes if card else ()), dict(card.colours if card else {})
    masked: dict[int, MaskedImages] = {}
    for number, source in enumerate(recipe.train):
        if not (source.masks or source.pictures or source.grow):
            folder, names = job.data / source.path, split_names(job.classes)
            masked[number] = read_masks(folder, job.mpp or source.mpp, recipe.network.mpp, names, known, progress)
            colours |= manifest.colours if (manifest := read_manifest(folder)) else {}
    named = [name for each in masked.values() for name in each.names.values()]
    # A head keeps the classes that the masks lack, unless they divide the tissue in their own way.
    kept = recipe.classes or (known if card and set(named) <= set(known) & set(card.network_classes) else ())
    classes = tuple(dict.fromkeys([BACKGROUND, *kept, *named]))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise PlutoError(f"A map needs from 1 to {MAX_CLASSES - 1} classes. List them as the recipe's classes.")
    if unknown := sorted(recipe.offsets.keys() - set(classes)):
        raise PlutoError(f"The recipe's offsets name {', '.join(unknown)}, and the classes are {', '.join(classes)}.")
    if card and not recipe.classes and (dropped := [name for name in card.classes if name not in classes]):
        progress.warn(f"The masks have classes of their own, so the new head will lack {', '.join(dropped)}.")
    colours = {name: colour for name, colour in (colours | recipe.colours).items() if name in classes}
    recipe, parts = recipe.model_copy(update={"classes": classes, "colours": colours}), []
    for number, source in enumerate(recipe.train):
        if number in masked:
            share = recipe.hold_out if source.hold_out is None else source.hold_out
            name = source.name_under(job.data)
            parts.append(Part(source, name, *hold_out(masked[number].labelled(classes), share, len(classes))))
        else:
            parts.append(
                read_part(job.data, source.model_copy(update={"mpp": source.mpp or job.mpp}), recipe, progress)
            )
    if not (learnt := [picture.mpp for part in parts for picture in part.training]):
        raise PlutoError("All of the images are held out. Hold out fewer.")
    require_fine_enough(job.data, learnt, recipe.network.mpp)
    return MapPlan(recipe, start, parts)


def _recipe(job: RegionsSettings, start: MapCard | None) -> MapRecipe:
    if start and job.backbone:
        raise PlutoError(f"A tuned head keeps its backbone. Leave out {option('backbone')}, or start from no head.")
    given = job.model_dump(include={"hold_out", "backbone"}, exclude_none=True)
    given["schedule"] = job.model_dump(include={"steps"}, exclude_none=True)
    settled = {"network": start.network.model_dump(), "backbone": start.backbone.id} if start else {}
    tables = laid_over(_TUNING if start else {}, read_tables(job.recipe) if job.recipe else {}, given, settled)
    with recipe_faults(job.recipe):
        return MapRecipe.model_validate(tables)


def check(job: RegionsSettings, progress: Progress = SILENT) -> str:
    plan = plan_regions(job, progress)
    count, classes = sum(len(part.training) for part in plan.parts), ", ".join(plan.recipe.classes[1:])
    return f"{count_of(count, 'image')} to learn {classes} from. Held out: {plan.about_held_out}."


REGIONS = JobKind(
    KIND,
    "Regions (a tissue map)",
    RegionsSettings,
    up_front=("data", "start_from"),
    checker=f"{__name__}:check",
    runner="pluto_training.maps.run:run_job",
    head_kind=KIND,
    evaluator="pluto_training.maps.evaluate:evaluate_head",
    settled_by_start=("backbone",),
)
