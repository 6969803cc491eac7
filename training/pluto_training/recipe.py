"""The typed settings of a training run, and their TOML form. Free of torch."""

import os
import tomllib
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.models.cards import HoverSettings, Record, WatershedSettings
from pluto_training.augmentation import Augmentation

MAX_RECIPE_BYTES = 1_000_000

_Recipe = TypeVar("_Recipe", bound=Record)


class Schedule(Record):
    steps: PositiveInt = 1000
    batch_size: int = Field(16, ge=2, le=4096)
    learning_rate: PositiveFloat = 0.003
    weight_decay: float = Field(0.03, ge=0)
    optimizer: Literal["muon", "adamw"] = "muon"
    max_gradient_norm: PositiveFloat = 2.0
    validations: PositiveInt = 8
    """How many times the head is validated in a run."""
    seed: NonNegativeInt = 0


class Source(Record):
    """One folder of labelled images."""

    path: str = "."
    """Relative to the DATA folder."""
    name: str = ""
    mpp: float | None = Field(None, ge=0.05, le=100)
    weight: PositiveFloat = 1.0
    """Its share of the training crops, against the other sources' weights."""
    validation: tuple[str, ...] | None = None
    """Patterns of the image names to hold out. By default, every fifth image is."""
    labels: Literal["outlines", "points"] = "outlines"
    """Points are turned into outlines by the head that training starts from, and never validate."""
    credit: str = "unstated"
    licence: str = "unstated"


class InstanceRecipe(Record):
    kind: Literal["nuclei", "glands"] = "nuclei"
    architecture: Literal["hover", "mask-rcnn", "mask2former"] = "hover"
    description: str = ""
    licence: str = "unstated"
    classes: tuple[str, ...] | None = None
    """Names for the values 1, 2, ... in `classes/`. With no name, classes are not learnt. By default, the data set's."""
    crop: int | None = Field(None, ge=32, le=2048)
    """The side of a training crop in pixels at `mpp`. By default, the architecture's own."""
    mpp: float = Field(0.5, ge=0.05, le=100)
    network: HoverSettings = HoverSettings()
    watershed: WatershedSettings | None = None
    """By default, that of the head that training starts from."""
    schedule: Schedule = Schedule()
    augmentation: Augmentation = Augmentation()
    train: tuple[Source, ...] = Field((Source(),), min_length=1)
    test: tuple[Source, ...] = ()
    """Scored once, after training, for the head's card."""


NucleiRecipe = InstanceRecipe


def default_recipe(on_cpu: bool, is_tuning: bool) -> InstanceRecipe:
    """A head that is already trained needs fewer and gentler steps."""
    steps = (400 if on_cpu else 1500) if is_tuning else (2000 if on_cpu else 10_000)
    rate = 0.0005 if is_tuning else 0.004
    return InstanceRecipe(schedule=Schedule(steps=steps, batch_size=16 if on_cpu else 64, learning_rate=rate))


def overridden(recipe: InstanceRecipe, steps: int | None, mpp: float | None) -> InstanceRecipe:
    """The recipe with the command line's `--steps` and `--mpp`."""
    fields = recipe.model_dump()
    fields["schedule"]["steps"] = steps or recipe.schedule.steps
    for source in (*fields["train"], *fields["test"]):
        source["mpp"] = mpp or source["mpp"]
    return InstanceRecipe.model_validate(fields)


def read_recipe(path: str | os.PathLike[str]) -> InstanceRecipe:
    return read_recipe_as(InstanceRecipe, Path(path))


def read_recipe_as(recipe_type: type[_Recipe], path: Path) -> _Recipe:
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise ValueError("it is larger than 1 MB")
        return recipe_type.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, RecursionError) as error:
        raise PlutoError(f"The recipe {path.name} cannot be used ({one_line(error)}).") from error
