"""The job that trains a tile head, and its settings."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from pluto_training.jobs.embedding_settings import TILING, EmbeddingJobSettings
from pluto_training.jobs.kind import Chooser, JobKind
from pluto_training.tiles.recipe import TileRecipe


class TilesSettings(EmbeddingJobSettings):
    data: Path = Field(title="Data set")
    """A folder that holds one folder of pictures for each class."""
    start_from: Annotated[Path | None, Chooser("head", "tiles")] = None
    """A head to carry on from, and to compare with."""
    recipe: TileRecipe = TileRecipe()


TILES = JobKind(
    "tiles",
    "Tile classes",
    TilesSettings,
    up_front=("data", "mpp", "start_from", "recipe.tissue"),
    checker="pluto_training.tiles.job:check",
    runner="pluto_training.tiles.job:run",
    head_kind="tiles",
    evaluator="pluto_training.tiles.head:evaluate_head",
    left_out=tuple(f"recipe.{name}" for name in ("embedding", "train.path", "train.mpp", "more", "validation", "test")),
    settled_by_start=TILING,
)
