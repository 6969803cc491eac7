"""Training the organ reader.

python -m pluto_training.tiles.organs DATA RECIPE.toml OUT.safetensors
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
from pydantic import Field, PositiveFloat, PositiveInt

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.cards import DataCredit, Record
from napari_pluto.models.heads.linear_fit import damping_of, fit_damped_linear
from napari_pluto.models.heads.organs import OrganCard, layer_name
from napari_pluto.models.weights_file import Weights, write_weights
from napari_pluto.progress import SILENT, Progress
from pluto_training.common.recipe_files import read_recipe_as
from pluto_training.tiles.features import ORIGINAL, Copy, embed_tiles, laboratory_copies
from pluto_training.tiles.laboratories import stained_with_dab


class OrganView(Record):
    """One way of cutting tiles."""

    embedding: EmbeddingSettings
    share: PositiveFloat = 1
    """How many of each source's `tiles` are drawn."""
    laboratories: PositiveInt = 1
    """How many copies of each tile are made, as from other laboratories."""


class OrganSource(Record):
    name: str
    organ: str
    pictures: tuple[str, ...] = Field(min_length=1)
    """Glob patterns under DATA."""
    mpp: PositiveFloat
    tiles: PositiveInt
    as_dab: bool = False
    """Whether its H&E is recoloured as immunohistochemistry."""
    credit: str
    licence: str


class OrganRecipe(Record):
    description: str = ""
    licence: str = "unstated"
    penalty: PositiveFloat = 0.003
    steadiness: PositiveFloat = 3
    """How much harder than the weights a change under restaining is penalised."""
    steps: PositiveInt = 60
    views: tuple[OrganView, ...] = Field(min_length=1)
    sources: tuple[OrganSource, ...] = Field(min_length=2)


def source_pictures(data: Path, source: OrganSource) -> list[Path]:
    if not (paths := sorted(path for pattern in source.pictures for path in data.glob(pattern))):
        raise PlutoError(f"{data} has no pictures of {source.name}, such as {source.pictures[0]}.")
    return paths


def embed_source(data: Path, source: OrganSource, view: OrganView, progress: Progress = SILENT) -> Floats:
    """(copies, tiles, D), for tiles that are drawn evenly from the source's pictures."""
    paths, wanted = source_pictures(data, source), math.ceil(source.tiles * view.share)
    random = np.random.default_rng(view.embedding.tile_size)
    paths = [paths[number] for number in random.permutation(len(paths))[:wanted]]
    copies = [ORIGINAL, *laboratory_copies(view.laboratories)]
    if source.as_dab:
        copies = [Copy(number + 1, stained_with_dab) for number in range(len(copies))]
    most, title = round(wanted / len(paths)), f"Embedding {source.name}"
    embedded = (embed_tiles(paths, source.mpp, view.embedding, "auto", progress, title, copy, most) for copy in copies)
    return np.stack([np.concatenate(each) for each in embedded])


def fit_layer(views: Sequence[Sequence[Floats]], recipe: OrganRecipe) -> Weights:
    """A row for each source. `views` have the result of `embed_source` for each of them."""
    parts = [(number, copies) for view in views for number, copies in enumerate(view)]
    features = np.concatenate([tiles for _, copies in parts for tiles in copies])
    labels = np.concatenate([np.full(copies[..., 0].size, number) for number, copies in parts])
    changes = np.concatenate([tiles - copies[0] for _, copies in parts for tiles in copies[1:]])
    damping = damping_of(features, changes, recipe.steadiness)
    return fit_damped_linear(features, labels, len(recipe.sources), damping, recipe.penalty, recipe.steps)


def train_organs(data: Path, recipe_file: Path, out: Path) -> None:
    """Train the organ reader on the recipe's pictures under DATA."""
    recipe = read_recipe_as(OrganRecipe, recipe_file)
    weights: Weights = {}
    identity, *others = {backbone_identity(view.embedding.backbone) for view in recipe.views}
    if others:
        raise PlutoError(f"The views of {recipe_file.name} are on several backbones. Give them all the same.")
    for name in dict.fromkeys(layer_name(view.embedding) for view in recipe.views):
        views = [view for view in recipe.views if layer_name(view.embedding) == name]
        layer = fit_layer([[embed_source(data, source, view) for source in recipe.sources] for view in views], recipe)
        weights |= {f"{name}.{part}": array for part, array in layer.items()}
    credits = (
        DataCredit(
            **source.model_dump(include={"name", "credit", "licence"}),
            images=len(source_pictures(data, source)),
            labels=f"the organ: {source.organ}",
        )
        for source in recipe.sources
    )
    card = OrganCard(
        description=recipe.description,
        licence=recipe.licence,
        classes=tuple(source.organ for source in recipe.sources),
        training_data=tuple(credits),
        backbone_identity=identity,
    )
    write_weights(out, weights, card)


if __name__ == "__main__":
    typer.run(train_organs)
