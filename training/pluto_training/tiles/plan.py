"""Reading and checking a tile head's folders, and settling its tiles and folds. Free of torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_pluto.arrays import Labels
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.heads.classifier import Classifier, require_same_backbone
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option
from pluto_training.common.probe import cut_folds
from pluto_training.tiles.folders import TileFolder, pictures_mpp, read_groups, read_tile_folder
from pluto_training.tiles.more_sources import read_more
from pluto_training.tiles.pictures import check_pictures, enlargement, picture_sizes
from pluto_training.tiles.recipe import TileRecipe

_USUAL_PATCH = 16


@dataclass(frozen=True)
class TilePlan:
    """A training run whose folders have passed their checks."""

    data: Path
    recipe: TileRecipe
    start: Classifier | None
    aliases: dict[str, str]
    settings: EmbeddingSettings
    train: TileFolder
    mpp: float
    others: tuple[tuple[TileFolder, float], ...]
    """Any validation folder and then the test folders, each with its mpp."""
    more: tuple[tuple[TileFolder, float], ...]
    """The same for the recipe's further training pictures."""
    split: str
    folds: Labels
    """The fold of each training picture, then of each validation picture. -1 means never held out."""


def plan_tiles(
    data: Path, recipe: TileRecipe, start: Classifier | None, embedding: Mapping[str, Any], progress: Progress = SILENT
) -> TilePlan:
    """Every folder is read and checked before the long work."""
    aliases = (start.card.aliases if start else {}) | recipe.aliases
    train = read_tile_folder(data / recipe.train.path, aliases, progress=progress)
    mpp = pictures_mpp(train.path, recipe.train.mpp)
    asked = _asked_settings(recipe, embedding)
    settings = _inherited_settings(start, asked) if start else _fitting_settings(train, mpp, asked)

    sources = [*([recipe.validation] if recipe.validation else []), *recipe.test]
    others = [
        (read_tile_folder(data / each.path, aliases, train.classes, progress), pictures_mpp(data / each.path, each.mpp))
        for each in sources
    ]
    more = tuple(
        (read_more(data, each, aliases, train.classes, progress), pictures_mpp(data / each.path, each.mpp))
        for each in recipe.more
    )
    for folder, folder_mpp in [(train, mpp), *others, *more]:
        check_pictures(folder.pictures, folder_mpp, settings, progress)
    if recipe.validation:
        split, folds = "validation", np.repeat([-1, 0], [len(train.labels), len(others[0][0].labels)])
    else:
        split, folds = _folds(train, progress)
    return TilePlan(data, recipe, start, aliases, settings, train, mpp, tuple(others), more, split, folds)


def _asked_settings(recipe: TileRecipe, overrides: Mapping[str, Any]) -> dict[str, Any]:
    asked = recipe.embedding.model_dump(exclude_unset=True) if recipe.embedding else {}
    if recipe.embedding and recipe.embedding.stride == recipe.embedding.tile_size:
        del asked["stride"]  # It follows the tile's size, whatever that becomes.
    return asked | {name: value for name, value in overrides.items() if value is not None}


def _fitting_settings(train: TileFolder, mpp: float, asked: dict[str, Any]) -> EmbeddingSettings:
    """The default tile settings, made coarser or smaller if most of the pictures need that."""
    usual = EmbeddingSettings()
    fields = {"tile_mpp": mpp if enlargement(mpp, usual.tile_mpp) > 1 else usual.tile_mpp} | asked
    if "tile_size" not in fields:
        side = np.quantile([min(size) for size in picture_sizes(train.pictures)], 0.5, method="lower")
        side *= enlargement(mpp, fields["tile_mpp"])
        if side < 0.97 * usual.tile_size:
            patch = fields.setdefault("patch_size", _USUAL_PATCH)
            fields["tile_size"] = int(side / 0.97 // max(patch, 1)) * patch
            if fields["tile_size"] < _USUAL_PATCH:
                raise PlutoError(
                    f"The pictures span only {side:.0f} px at {fields['tile_mpp']:g} mpp, too few for patches of "
                    f"{patch}. Check {option('mpp')}, or give finer tiles or a smaller {option('patch_size')}."
                )
    return EmbeddingSettings(**fields)


def _inherited_settings(start: Classifier, asked: dict[str, Any]) -> EmbeddingSettings:
    settings = start.card.embedding
    for name, value in asked.items():
        if value != getattr(settings, name):
            raise ModelError(
                f"The head to start from has {name} {getattr(settings, name)}, not {value}. Leave out one of the two."
            )
    require_same_backbone(start.card)
    return settings


def _folds(train: TileFolder, progress: Progress) -> tuple[str, Labels]:
    """The name of the split, and each picture's fold."""
    groups = read_groups(train, progress)
    splits = {} if groups is None else {"validation by slide": groups}
    for split, each in (splits | {"validation by picture": np.arange(len(train.labels))}).items():
        folds = cut_folds(train.labels, each)
        unscored = [name for label, name in enumerate(train.classes) if (folds[train.labels == label] < 0).all()]
        if len(train.classes) - len(unscored) >= 2:
            if unscored:
                progress.warn(f"The {split} leaves out classes with none to spare: {', '.join(unscored)}.")
            return split, folds
        progress.warn(f"There can be no {split}, which needs two of them for each of two classes.")
    return "", np.full(len(train.labels), -1)
