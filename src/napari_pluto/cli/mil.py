"""`train mil`, `compare`, and `evaluate` for a MIL head."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.cells import cell_len, set_cell_size

from napari_pluto.atomic import replacing
from napari_pluto.cli.describe import describe_head, describe_scores
from napari_pluto.cli.embedding_options import Backbone, PatchSize, TileMpp, TileSize, given_embedding, in_full
from napari_pluto.cli.terminal import Device, Mpp, Scheduler, Workers, printable, progress_bar, require_suffix, say
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import SUFFIX, find_head_of_kind
from napari_pluto.models.embedding_settings import EmbeddingSettings

if TYPE_CHECKING:
    from napari_pluto.slide.listing import ListedSlide
    from pluto_training.mil_recipe import MilRecipe, MilStep, OnStep
    from pluto_training.mil_study import MilJob

Table = Annotated[Path, typer.Argument(help="A CSV of slide,label[,group][,mpp], or CLAM's case_id,slide_id,label.")]
Test = Annotated[Path | None, typer.Option(metavar="TABLE.csv", help="Slides from elsewhere, to score the head on.")]
Folds = Annotated[
    int | None, typer.Option(min=0, help="0 skips cross-validation. [default: 5, or as many as the rarest class fills]")
]
SlideFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder of the slides or .h5 files. [default: the table's]")
]
TestSlideFolder = Annotated[Path | None, typer.Option(metavar="DIR", help="The same for --test. [default: --slides]")]
EmbeddingsFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The --out of 'embed', to reuse and add to. [default: the viewer's results]"),
]
Recipe = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Steps = Annotated[
    int | None, typer.Option(min=1, help="Of each fold and of the final head. [default: 300, more for many slides]")
]
_LINE_SECONDS = 15


def mil(
    table: Table,
    out: Annotated[Path, typer.Option(help="The head to write: NAME.safetensors. Its report goes beside it.")],
    test: Test = None,
    folds: Folds = None,
    slides: SlideFolder = None,
    test_slides: TestSlideFolder = None,
    embeddings: EmbeddingsFolder = None,
    recipe: Recipe = None,
    start_from: Annotated[str | None, typer.Option(help="A MIL head to carry on from, by name or file.")] = None,
    steps: Steps = None,
    backbone: Backbone = None,
    patch_size: PatchSize = None,
    tile_size: TileSize = None,
    tile_mpp: TileMpp = None,
    mpp: Mpp = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Cross-validate and train a slide classifier (AdditiveMIL). The same command resumes a run that was stopped."""
    from pluto_training.mil_study import MilJob, plan_study, run_study

    require_suffix(out.name, SUFFIX, "--out")
    if out.is_dir():
        raise PlutoError(f"--out is the folder {out}. Give the name of a file.")
    start = find_head_of_kind(start_from, "mil") if start_from else None
    tiles = given_embedding(backbone, patch_size, tile_size, tile_mpp)
    job = MilJob(table, _recipe(recipe, steps, folds), tiles, test, slides, test_slides, embeddings, start, mpp, device)
    study = plan_study(job)
    with showing_steps() as on_step:
        run_study(study, out, partial(embed_all, job, workers, scheduler), on_step)
    print(describe_head(out))
    say(f"The report is {out.with_suffix('.report.html')}, with the scores and predictions beside it.")


def compare(
    table: Table,
    out: Annotated[Path, typer.Option(help="The folder for the table, and for each row's head and report.")],
    backbone: Annotated[
        list[str] | None, typer.Option(metavar="ID|FILE", help="Repeat it for each. [default: dinov2-small-tissue]")
    ] = None,
    patch_size: Annotated[
        list[int] | None, typer.Option(help="Repeat it for each. [default: 16, or another backbone's own]")
    ] = None,
    test: Test = None,
    folds: Folds = None,
    slides: SlideFolder = None,
    test_slides: TestSlideFolder = None,
    embeddings: EmbeddingsFolder = None,
    recipe: Recipe = None,
    steps: Steps = None,
    tile_size: TileSize = None,
    tile_mpp: TileMpp = None,
    mpp: Mpp = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Compare backbones and patch sizes as slide classifiers: on the same folds, and out of domain with --test."""
    from napari_pluto.tables import write_table
    from pluto_training.mil_compare import Contender, csv_rows, plan_comparison, table_rows
    from pluto_training.mil_study import MilJob, run_study

    tiles = given_embedding(None, None, tile_size, tile_mpp)
    job = MilJob(table, _recipe(recipe, steps, folds), tiles, test, slides, test_slides, embeddings, None, mpp, device)
    studies = plan_comparison(job, [*filter(None, map(in_full, backbone or ()))], patch_size or (), out)
    contenders: list[Contender] = []
    for head, study in studies.items():
        say(f"Head {len(contenders) + 1} of {len(studies)}: {head.name}")
        with showing_steps() as on_step:
            _, trained = run_study(study, head, partial(embed_all, job, workers, scheduler), on_step)
        estimates = tuple(each.estimates for each in (trained.out_of_fold, trained.outside) if each)
        contenders.append(Contender(study.settings, head, estimates))
    text = aligned(table_rows(contenders))
    write_table(out / "comparison.csv", csv_rows(contenders))
    with replacing(out / "comparison.txt") as scratch:
        scratch.write_text(f"{text}\n", encoding="utf-8")
    print(text)
    say(f"Percentages: the mean (SD) of 1,000 bootstraps. The table and each head's report are in {out}.")


def evaluate_mil(head_path: Path, job: "MilJob", workers: int | None, scheduler: str | None) -> dict[str, float]:
    """`auroc`, `f1` and `balanced_accuracy` on a table of labels, and how many `slides` it has."""
    from napari_pluto.models.classifier import load_classifier
    from pluto_training.mil_study import evaluate_head

    return evaluate_head(load_classifier(head_path), job, partial(embed_all, job, workers, scheduler))


def _recipe(path: Path | None, steps: int | None, folds: int | None) -> "MilRecipe":
    from pluto_training.mil_recipe import MilRecipe
    from pluto_training.recipe import read_recipe_as

    if folds == 1:
        raise PlutoError("One fold leaves nothing to train on. Give --folds 2 or more, or 0 for none.")
    recipe = read_recipe_as(MilRecipe, path) if path else MilRecipe()
    return recipe.model_copy(
        update=_given(folds=folds, schedule=recipe.schedule.model_copy(update=_given(steps=steps)))
    )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def embed_all(
    job: "MilJob", workers: int | None, scheduler: str | None, slides: "Sequence[ListedSlide]", tiles: EmbeddingSettings
) -> None:
    from napari_pluto.cli.cohort import run_slides
    from napari_pluto.inference.cohort import Status
    from napari_pluto.inference.embed_task import EmbedTask

    say(f"Embedding {len(slides):,} slides that are not stored yet.")
    task = EmbedTask(tiles, job.embeddings and job.embeddings.absolute(), device=job.device)
    outcomes = run_slides(task, slides, job.device, workers, scheduler)
    if any(outcome.status == Status.STOPPED for outcome in outcomes):
        raise KeyboardInterrupt
    if failed := [outcome.case.path.name for outcome in outcomes if outcome.status == Status.FAILED]:
        raise PlutoError(
            f"These slides could not be embedded: {', '.join(failed)}. Mend them or delete their rows, and run again: "
            "the others are stored."
        )


@contextmanager
def showing_steps() -> "Iterator[OnStep]":
    """A bar on a terminal, and a line now and then elsewhere. It starts late, since embedding shows bars of its own."""
    bar, said_at = progress_bar(), time.monotonic()
    with ExitStack() as stack:

        def show(step: "MilStep") -> None:
            nonlocal said_at
            if not bar.tasks:
                stack.enter_context(bar).add_task("")
            text = step.stage if step.loss is None else f"{step.stage}, loss {step.loss:.3f}"
            bar.update(bar.task_ids[0], description=text, completed=step.number, total=step.total)
            for name, scores in (step.validation or {}).items():
                say(f"{step.stage}, {name}: {describe_scores(scores)}")
            if bar.disable and time.monotonic() - said_at > _LINE_SECONDS:
                said_at = time.monotonic()
                say(f"{text} ({step.number:,} of {step.total:,})")

        yield show


def aligned(rows: list[list[str]]) -> str:
    rows = [[*map(printable, row)] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows)
