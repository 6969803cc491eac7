"""The job that trains a slide (MIL) head, and its settings."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from pluto_training.jobs.embedding_settings import TILING, EmbeddingJobSettings
from pluto_training.jobs.kind import Chooser, JobKind
from pluto_training.mil.recipe import MilRecipe


class MilSettings(EmbeddingJobSettings):
    data: Annotated[Path, Chooser("file", "*.csv")] = Field(title="Slide labels")
    """A CSV table of slide and label, and perhaps group (the patient) and mpp. Or a project's folder."""
    start_from: Annotated[Path | None, Chooser("head", "mil")] = None
    """A head to carry on from, and to compare with. It brings its own tile and patch sizes."""
    test: Annotated[Path | None, Chooser("file", "*.csv")] = Field(None, title="Test table")
    """Slides from elsewhere, on which the finished head is scored."""
    slides: Path | None = None
    """The folder of the slides or .h5 files, if they are not beside the table."""
    test_slides: Path | None = None
    """The same for the test table."""
    embeddings: Path | None = None
    """A project whose embeddings are reused and added to. By default, that of the labels, or the default project."""
    recipe: MilRecipe = MilRecipe()

    @property
    def project(self) -> Path | None:
        """Where the embeddings are kept."""
        return self.embeddings or (self.data if self.data.is_dir() else None)


MIL = JobKind(
    "mil",
    "Slide classes (MIL)",
    MilSettings,
    up_front=("data", "start_from", "recipe.tissue"),
    checker="pluto_training.mil.job:check",
    runner="pluto_training.mil.job:run",
    head_kind="mil",
    evaluator="pluto_training.mil.job:evaluate_head",
    left_out=("recipe.embedding", "recipe.made_bags", "recipe.cases"),
    settled_by_start=TILING,
)
