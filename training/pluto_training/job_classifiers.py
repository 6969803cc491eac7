"""The kinds of job that train on embeddings: tile heads and slide (MIL) heads."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pluto_training.job_kind import Chooser, JobKind, JobSettings
from pluto_training.mil_recipe import MilRecipe
from pluto_training.tile_recipe import TileRecipe

_TILING = ("patch_size", "tile_size", "tile_mpp")


class _EmbeddingJob(JobSettings):
    mpp: float | None = Field(None, ge=0.05, le=100, title="Microns per pixel")
    """The data's own resolution. Give it only if the data does not record it, or records it wrongly."""
    backbone: str | None = None
    """A hub id, a timm name or a file. By default dinov2-small-tissue, or that of the head to start from."""
    patch_size: int | None = Field(None, ge=4, le=64)
    """Smaller patches see more detail, and are slower."""
    tile_size: int | None = Field(None, ge=16, le=2048)
    """A tile's side in pixels."""
    tile_mpp: float | None = Field(None, ge=0.05, le=100, title="Tile microns per pixel")
    """The resolution at which tiles are read."""

    @property
    def embedding(self) -> dict[str, Any]:
        return self.model_dump(include={"backbone", *_TILING}, exclude_none=True)


class TilesSettings(_EmbeddingJob):
    data: Path = Field(title="Data set")
    """A folder that holds one folder of pictures for each class."""
    start_from: Annotated[Path | None, Chooser("head", "tiles")] = None
    """A head to carry on from, and to compare with."""
    recipe: TileRecipe = TileRecipe()


class MilSettings(_EmbeddingJob):
    data: Annotated[Path, Chooser("file", "*.csv")] = Field(title="Slide labels")
    """A CSV table of slide and label, and perhaps group (the patient) and mpp."""
    start_from: Annotated[Path | None, Chooser("head", "mil")] = None
    """A head to carry on from, and to compare with. It brings its own tile and patch sizes."""
    test: Annotated[Path | None, Chooser("file", "*.csv")] = Field(None, title="Test table")
    """Slides from elsewhere, on which the finished head is scored."""
    slides: Path | None = Field(None, title="Slide folder")
    """The folder of the slides or .h5 files, if they are not beside the table."""
    test_slides: Path | None = Field(None, title="Test slide folder")
    """The same for the test table."""
    embeddings: Path | None = None
    """The --out of 'embed', to reuse and add to. By default, the viewer's results."""
    recipe: MilRecipe = MilRecipe()


TILES = JobKind(
    "tiles",
    "Tile classes",
    TilesSettings,
    up_front=("data", "mpp", "start_from", "recipe.tissue"),
    checker="pluto_training.tile_job:check",
    runner="pluto_training.tile_job:run",
    head_kind="tiles",
    left_out=("recipe.embedding", "recipe.train.path", "recipe.train.mpp", "recipe.validation", "recipe.test"),
    settled_by_start=_TILING,
)
MIL = JobKind(
    "mil",
    "Slide classes (MIL)",
    MilSettings,
    up_front=("data", "start_from", "recipe.tissue"),
    checker="pluto_training.mil_job:check",
    runner="pluto_training.mil_job:run",
    head_kind="mil",
    left_out=("recipe.embedding", "recipe.made_bags"),
    settled_by_start=_TILING,
)
