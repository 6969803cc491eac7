"""What the GlaS and PanNuke benchmarks share: scoring a given head, or training one on a temporary copy."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head_of_kind
from napari_pluto.models.instances.card import Architecture, InstanceKind, read_card, require_architecture
from napari_pluto.wording import option
from pluto_training.common.datasets import Sample, fingerprint
from pluto_training.common.hold_out import learnt_by
from pluto_training.common.recipe_files import RECIPES_DIR, Tables, laid_over, read_tables, recipe_faults
from pluto_training.instances.default_recipes import default_tables
from pluto_training.instances.recipe import InstanceRecipe, overridden
from pluto_training.instances.verdict import named
from pluto_training.paper.benchmark import BenchmarkRecipe, BenchmarkRun

if TYPE_CHECKING:
    from napari_pluto.models.instances.segmenter import Segmenter


class OutlinesRecipe(BenchmarkRecipe):
    mpp: float = Field(ge=0.05, le=100)
    training: dict[Architecture, str | Tables] = Field(min_length=1)
    """Each architecture's settings, or the name of their file, beside this one or shipped. The first is the default."""


def training_recipe(run: BenchmarkRun, recipe: OutlinesRecipe, kind: InstanceKind, **source: object) -> InstanceRecipe:
    """The recipe as `train` would read it, but with the download as its only data."""
    architecture, path = run.architecture or next(iter(recipe.training)), run.recipe_file
    if architecture not in recipe.training:
        raise PlutoError(
            f"{path.name} has no {architecture}. Give {option('architecture', ' or '.join(recipe.training))}."
        )
    require_architecture(architecture)
    if isinstance(tables := recipe.training[architecture], str):
        path = beside if (beside := path.parent / tables).is_file() else RECIPES_DIR / tables
        tables = read_tables(path)
    defaults = default_tables(kind, architecture, on_cpu=True, is_tuning=False) | {"licence": recipe.licence}
    with recipe_faults(path):
        training = InstanceRecipe.model_validate(laid_over(defaults, tables))
    own = {"path": ".", "name": recipe.title, "mpp": recipe.mpp, "credit": recipe.credit, "licence": recipe.licence}
    only = training.train[0].model_copy(update=own | source)
    return overridden(training.model_copy(update={"train": (only,), "test": ()}), run.steps, None)


def given_segmenter(run: BenchmarkRun, head: Path, kind: InstanceKind) -> "Segmenter":
    if run.architecture or run.steps:
        raise PlutoError(
            f"{option('head')} is scored as it is, without training. "
            f"Leave out {option('architecture')} and {option('steps')}."
        )
    find_head_of_kind(head, kind, "head")

    from napari_pluto.analysis.segment.tiles import warm_segmenter

    return warm_segmenter(head, run.device)


def leakage_notes(head: Path, scored: Iterable[Sample]) -> list[str]:
    learnt = learnt_by(read_card(head))
    count = sum(fingerprint(sample) in learnt for sample in scored)
    return [f"This is not the benchmark: {head.stem} was trained on {count:,} of the scored images."] if count else []


@contextmanager
def staging(run: BenchmarkRun) -> Iterator[Path]:
    """An empty temporary folder. Checkpoints are matched by the images' content, so a run resumes without it."""
    folder = run.out / ".staging"
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def trained_segmenter(run: BenchmarkRun, stage: str, data: Path, head: Path, recipe: InstanceRecipe) -> "Segmenter":
    """Train the file `head`, and load it as `segment` would."""
    from napari_pluto.analysis.segment.tiles import warm_segmenter
    from pluto_training.common.loop.fit import report_to
    from pluto_training.instances.run import train_instances

    train_instances(data, head, recipe, device=run.device, on_step=report_to(run.reporter, named, stage))
    return warm_segmenter(head, run.device)
