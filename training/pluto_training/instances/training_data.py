"""A recipe's data, read, checked and split before any network is loaded. Free of torch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_pluto.errors import PlutoError
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.models.cards import MAX_CLASSES
from napari_pluto.models.instances.card import HeadCard
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option
from pluto_training.common.class_names import classes_present, renumbered
from pluto_training.common.datasets import (
    Sample,
    class_names,
    count_objects,
    fingerprint,
    read_samples,
    require_fine_enough,
    require_kind,
)
from pluto_training.common.hold_out import (
    Split,
    about_held_out,
    by_origin,
    by_patterns,
    learnt_by,
)
from pluto_training.instances.recipe import InstanceRecipe, Source


@dataclass(frozen=True)
class Part:
    """One source's share in a run."""

    source: Source
    name: str
    split: Split


@dataclass(frozen=True)
class TrainingData:
    parts: list[Part]
    classes: tuple[str, ...]
    """The classes of the new head. The samples' classes are numbered in this order."""
    already_learnt: int
    """How many held-out images the head that training starts from was trained on."""

    @property
    def about_held_out(self) -> str:
        return about_held_out(part.split for part in self.parts)


def read_training_data(
    data: Path, recipe: InstanceRecipe, start: HeadCard | None, progress: Progress = SILENT
) -> TrainingData:
    """The sources that have outlines. Raises a `PlutoError` for whatever in the data would make the run fail."""
    for source in recipe.train:
        if source.labels == "points" and (start is None or (start.kind, start.architecture) != ("nuclei", "hover")):
            raise PlutoError(
                f"{source.path} has points, which a HoVer head must outline. Give one with {option('start_from')}."
            )
    sources = [source for source in recipe.train if source.labels == "outlines"]
    if not sources:
        raise PlutoError("The recipe has only points, on which no head can be scored. Add a source with outlines.")
    for source in (*sources, *recipe.test):
        require_kind(data / source.path, recipe.kind)
    samples = [read_samples(data / source.path, source.mpp, progress) for source in sources]
    for source in recipe.test:
        read_samples(data / source.path, source.mpp, progress)

    inherited = start.classes if start and len(start.classes) > 1 else ()
    present = [
        _named_classes(data / source.path, some, recipe, inherited, progress)
        for source, some in zip(sources, samples, strict=True)
    ]
    classes = _choose_classes(recipe, [name for names in present for name in names.values()], inherited, progress)
    learnt = learnt_by(start)
    parts = [
        _part(data, source, renumbered(some, names, classes), recipe, learnt, progress)
        for source, some, names in zip(sources, samples, present, strict=True)
    ]
    already_learnt = sum(fingerprint(sample) in learnt for part in parts for sample in part.split.held_out)
    return TrainingData(parts, classes, already_learnt)


def _named_classes(
    folder: Path, samples: list[Sample], recipe: InstanceRecipe, inherited: tuple[str, ...], progress: Progress
) -> dict[int, str]:
    """Unnamed classes are ignored, since public data sets often have a `classes/` that the user does not want."""
    names = recipe.classes or class_names(folder) or inherited
    present = classes_present(samples, names)
    if not names and len(present) > 1 and recipe.classes is None:
        progress.warn(
            f"The classes of {folder} have no names, so they are not learnt. Name them with {option('classes')}."
        )
    return present if names else {}


def _choose_classes(
    recipe: InstanceRecipe, present: list[str], inherited: tuple[str, ...], progress: Progress
) -> tuple[str, ...]:
    found = tuple(dict.fromkeys(present))
    if recipe.classes == ():
        return (OBJECT_KINDS[recipe.kind].singular,)
    if recipe.classes:
        if not found or not set(found) <= set(recipe.classes):
            has = "values past that" if found else "no classes"
            raise PlutoError(f"{len(recipe.classes)} classes are named, but the data has {has}. Check classes/.")
        return recipe.classes
    if len(found) > 1 and set(found).isdisjoint(inherited):
        return found
    if missing := [name for name in inherited if name not in found]:
        progress.warn(f"No reviewed object is of the class {', '.join(missing)}, so the new head may forget it.")
    return (
        tuple(dict.fromkeys([*inherited, *found]))[:MAX_CLASSES] if inherited else (OBJECT_KINDS[recipe.kind].singular,)
    )


def _part(
    data: Path, source: Source, samples: list[Sample], recipe: InstanceRecipe, learnt: set[str], progress: Progress
) -> Part:
    folder = data / source.path
    if not any(map(count_objects, samples)):
        raise PlutoError(f"{folder} has no labelled {recipe.kind} in its reviewed pixels. Label some.")
    require_fine_enough(folder, (sample.mpp for sample in samples), recipe.mpp)
    _check_object_size(folder, samples, recipe.kind, progress)
    if source.validation is None:
        split = by_origin(samples, recipe.hold_out, learnt)
        if recipe.hold_out and not any(map(count_objects, split.held_out)):
            raise PlutoError(f"{folder} has too few {recipe.kind} to hold any out. Label more.")
    else:
        split = by_patterns(samples, source.validation)
        if source.validation and not split.held_out:
            raise PlutoError(f"No image in {folder} matches the recipe's validation patterns. Correct them.")
    if not any(map(count_objects, split.training)):
        raise PlutoError(f"{folder} has no labelled {recipe.kind} to train on. Add some, or hold out fewer images.")
    return Part(source, source.name_under(data), split)


def _check_object_size(folder: Path, samples: list[Sample], kind: str, progress: Progress) -> None:
    """A wrong mpp would train a head that fails on slides, however well it scores here."""
    areas = [np.unique(each.instances[each.instances > 0], return_counts=True)[1] * each.mpp**2 for each in samples]
    width, (least, most) = 2 * np.sqrt(np.median(np.concatenate(areas)) / np.pi), OBJECT_KINDS[kind].likely_widths_um
    if not least <= width <= most:
        progress.warn(f"The {kind} of {folder} are about {width:.3g} µm across, which is unlikely. Check its mpp.")
