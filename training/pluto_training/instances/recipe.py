"""The typed settings of a training run, and their TOML form. Free of torch."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from napari_pluto.models.cards import MAX_CLASSES, Record
from napari_pluto.models.instances.card import (
    Architecture,
    HeadCard,
    InstanceKind,
    NetworkSettings,
    WatershedSettings,
    check_patch_size,
    network_of_architecture,
)
from pluto_training.common.loop.schedule import Schedule
from pluto_training.common.recipe_files import read_recipe_as
from pluto_training.common.source import DataSource
from pluto_training.instances.augmentation.settings import Augmentation


class Source(DataSource):
    """One folder of labelled images."""

    weight: PositiveFloat = 1.0
    """Its share of the training crops, against the other sources' weights."""
    validation: tuple[str, ...] | None = None
    """Patterns of the image names to hold out. By default, the recipe's `hold_out` chooses."""
    labels: Literal["outlines", "points"] = "outlines"
    """Points are turned into outlines by the head that training starts from, and never validate."""


class InstanceRecipe(Record):
    """A head that training starts from brings its own architecture, mpp, patch size and network."""

    kind: InstanceKind = "nuclei"
    architecture: Architecture = "hover"
    description: str = ""
    licence: str = "unstated"
    """If unstated, that of the head that training starts from."""
    backbone: str | None = None
    """By default, that of the head that training starts from, or else the starting weights."""
    classes: tuple[str, ...] | None = Field(None, max_length=MAX_CLASSES)
    """Names for the values 1, 2, ... in `classes/`; with none, no classes are learnt. By default, the manifest's."""
    mpp: float = Field(0.5, ge=0.05, le=100)
    patch_size: int = Field(16, ge=8, le=64, multiple_of=8)
    crop: int | None = Field(None, ge=32, le=2048)
    """The side of a training crop in pixels at `mpp`. By default, the architecture's own."""
    network: NetworkSettings = Field(default_factory=dict, validate_default=True)
    watershed: WatershedSettings | None = None
    """By default, the better on held-out images of the starting head's and one fitted to the training images."""
    schedule: Schedule = Schedule()
    augmentation: Augmentation = Augmentation()
    hold_out: float = Field(0.2, ge=0, le=0.5)
    """About this share of a source's objects is only scored, unless it names its own validation images."""
    train: tuple[Source, ...] = Field((Source(),), min_length=1)
    test: tuple[Source, ...] = ()
    """Scored once, after training, for the head's card."""

    _network = field_validator("network", mode="before")(network_of_architecture)

    @field_validator("classes")
    @classmethod
    def _names_differ(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and (len(set(names)) < max(2, len(names)) or not all(names)):
            raise ValueError("give two or more names that differ, or none")
        return names

    @model_validator(mode="after")
    def _patches_fit(self) -> Self:
        check_patch_size(self.patch_size, self.network)
        return self


def inherited(recipe: InstanceRecipe, start: HeadCard) -> InstanceRecipe:
    """The recipe with what a head to start from settles."""
    settled = {name: getattr(start, name) for name in ("kind", "architecture", "mpp", "patch_size", "network")}
    return recipe.model_copy(update=settled | ({"licence": start.licence} if recipe.licence == "unstated" else {}))


def overridden(recipe: InstanceRecipe, steps: int | None, mpp: float | None) -> InstanceRecipe:
    """The recipe with the command line's `--steps` and `--mpp`."""
    fields = recipe.model_dump()
    fields["schedule"]["steps"] = steps or recipe.schedule.steps
    for source in (*fields["train"], *fields["test"]):
        source["mpp"] = mpp or source["mpp"]
    return InstanceRecipe.model_validate(fields)


def read_recipe(path: str | os.PathLike[str]) -> InstanceRecipe:
    return read_recipe_as(InstanceRecipe, Path(path))
