"""What the benchmarks share: a recipe's common part, a run's options, and its result. Free of torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, PositiveInt

from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import Record
from napari_pluto.models.instances.card import Architecture
from napari_pluto.wording import option
from pluto_training.common.recipe_files import RECIPES_DIR, read_recipe_as
from pluto_training.common.reporter import UNREPORTED, Reporter

Scores = dict[str, dict[str, float]]
"""Each metric's value, for each row of a table."""


class BenchmarkRecipe(Record):
    title: str
    source: str
    """Where the data set is published."""
    layout: str
    """What its download holds."""
    credit: str
    licence: str
    counts: dict[str, PositiveInt]
    """How many images or slides each part of the whole benchmark has."""
    columns: dict[str, str] = Field(min_length=1)
    """The table's headings, by metric."""
    paper: Scores
    note: str = ""
    """How our protocol may differ from the paper's."""

    @property
    def expected(self) -> str:
        return f"{self.title} from {self.source} ({self.layout})"


_Recipe = TypeVar("_Recipe", bound=BenchmarkRecipe)


@dataclass(frozen=True)
class BenchmarkRun:
    benchmark: str
    download: Path
    out: Path
    recipe: Path | None = None
    """By default, the shipped one."""
    steps: int | None = None
    allows_partial: bool = False
    device: str = "auto"
    reporter: Reporter = UNREPORTED
    architecture: Architecture | None = None
    """By default, the recipe's."""
    head: Path | None = None
    """A head to score, in place of training one."""
    embedding: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `EmbeddingSettings` that override the recipe's."""
    embeddings: Path | None = None
    """The project in which slides' embeddings are stored. By default, one in `out`."""

    @property
    def recipe_file(self) -> Path:
        return self.recipe or RECIPES_DIR / f"paper-{self.benchmark}.toml"

    def read_recipe(self, recipe_type: type[_Recipe]) -> _Recipe:
        return read_recipe_as(recipe_type, self.recipe_file)

    def embedding_settings(self, recipe: EmbeddingSettings) -> EmbeddingSettings:
        """Another backbone brings its own patch size and depth."""
        own = set() if recipe.suits(self.embedding.get("backbone", recipe.backbone)) else {"patch_size", "depth"}
        return EmbeddingSettings(**{**recipe.model_dump(exclude=own), **self.embedding})


@dataclass(frozen=True)
class BenchmarkResult:
    name: str
    """The stem of its files."""
    recipe: BenchmarkRecipe
    counts: dict[str, int]
    """How many images or slides were used."""
    settings: dict[str, Any]
    scores: Scores
    """The first row is the one to set beside the paper's."""
    details: Scores = field(default_factory=dict)
    """Rows that the table has no room for."""
    left_out: Sequence[str] = ()
    notes: Sequence[str] = ()


def check_counts(run: BenchmarkRun, recipe: BenchmarkRecipe, counts: Mapping[str, int]) -> None:
    """A part of a data set is run only when that is asked for, since its scores are not the benchmark's."""
    wrong = [
        f"{counts.get(part, 0):,} of the {count:,} in '{part}'"
        for part, count in recipe.counts.items()
        if counts.get(part) != count
    ]
    if wrong and not (run.allows_partial and all(counts.values())):
        cure = f", or give {option('partial')} to run on these alone" if all(counts.values()) else ""
        raise PlutoError(
            f"{run.download} has {', '.join(wrong)}. Download and unpack the whole of {recipe.expected}{cure}."
        )
