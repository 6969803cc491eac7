"""The options of the commands that train and score heads. Each is declared once, and a command lists their names."""

from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from napari_pluto.cli.options import (
    Backbone,
    Device,
    Mpp,
    PatchSize,
    QualityName,
    Scheduler,
    TileMpp,
    TileSize,
    Workers,
)
from napari_pluto.models.instances.card import Architecture

_Command = TypeVar("_Command", bound=Callable[..., None])


def optional(value_type: Any, about: str, **settings: Any) -> Any:
    return Annotated[value_type | None, typer.Option(help=about, **settings)]


_OPTIONS = {
    "recipe": optional(Path, "A TOML file of settings."),
    "start_from": optional(str, "A head to carry on from, by name or file."),
    "architecture": optional(Architecture, "The architecture of a new head. [default: hover]", case_sensitive=False),
    "pyramid": optional(
        Literal["adapter", "plain"],
        "What a new Mask R-CNN or Mask2Former reads. [default: adapter]",
        case_sensitive=False,
    ),
    "classes": optional(
        str, "Names for the values 1, 2, ... in classes/ or masks/, between commas, with - for one to leave out."
    ),
    "hold_out": optional(float, "The share of objects that is only scored. [default: 0.2]", min=0, max=0.5),
    "test": optional(Path, "Slides from elsewhere, to score the head on.", metavar="TABLE.csv"),
    "folds": optional(int, "0 skips cross-validation. [default: 5, or as many as the rarest class fills]", min=0),
    "slides": optional(Path, "The folder of the slides or .h5 files. [default: the table's]", metavar="DIR"),
    "test_slides": optional(Path, "The same for --test. [default: --slides]", metavar="DIR"),
    "embeddings": optional(
        Path, "The --out of 'embed', to reuse and add to. [default: the default project]", metavar="DIR"
    ),
    "backbone": Backbone,
    "patch_size": PatchSize,
    "tile_size": TileSize,
    "tile_mpp": TileMpp,
    "mpp": Mpp,
    "quality": QualityName,
    "device": Device,
    "workers": Workers,
    "scheduler": Scheduler,
}
_DEFAULTS = {"device": "auto", "quality": "balanced"}
TILING = ("backbone", "patch_size", "tile_size", "tile_mpp")
CLUSTER = ("workers", "scheduler")


def steps_option(about: str) -> Any:
    return optional(int, about, min=1)


def with_options(*shared: str, **own: Any) -> Callable[[_Command], _Command]:
    """Give a command these shared options and its own, which it receives as `**options`."""

    def decorate(command: _Command) -> _Command:
        options = {name: _OPTIONS[name] for name in shared} | own
        declared = signature(command)
        parameters = [each for each in declared.parameters.values() if each.kind != Parameter.VAR_KEYWORD]
        for name, annotation in options.items():
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=annotation)
            )
        command.__signature__ = declared.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ |= options
        return command

    return decorate
