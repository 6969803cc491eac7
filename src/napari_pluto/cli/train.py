"""`train` and `evaluate`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.describe import describe_head, describe_scores
from napari_pluto.cli.embedding_options import Backbone, PatchSize, TileMpp, TileSize, embedding_settings
from napari_pluto.cli.mil import EmbeddingsFolder, SlideFolder, evaluate_mil
from napari_pluto.cli.terminal import (
    AsJson,
    Device,
    Mpp,
    QualityName,
    Scheduler,
    Workers,
    progress_bar,
    require_suffix,
    say,
)
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.models.cards import KINDS, SUFFIX, find_head, head_kind
from napari_pluto.models.quality import find_quality

app = typer.Typer(help="Train a head on the frozen backbone.", rich_markup_mode=None)

Out = Annotated[Path, typer.Option(help="The head to write: NAME.safetensors.")]
Recipe = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
StartFrom = Annotated[str | None, typer.Option(help="A head to carry on from, by name or file.")]


@app.command()
def nuclei(
    data: Annotated[
        Path, typer.Argument(help="A folder with images/ and instances/, or the root of a recipe's paths.")
    ],
    out: Out,
    recipe: Recipe = None,
    start_from: StartFrom = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The schedule is stretched to this length.")] = None,
    mpp: Mpp = None,
    device: Device = "auto",
) -> None:
    """Train a nuclei head. The same command resumes a run that was stopped."""
    from pluto_training.recipe import default_recipe, overridden, read_recipe

    require_suffix(out.name, SUFFIX, "--out")
    start = _head_to_start_from(start_from, "nuclei") if start_from else None
    given = read_recipe(recipe) if recipe else None

    from napari_pluto.models.device import choose_device
    from pluto_training.loop import Step
    from pluto_training.nuclei import train_nuclei

    settings = given or default_recipe(on_cpu=choose_device(device).type == "cpu", is_tuning=start is not None)
    settings = overridden(settings, steps, mpp)
    with progress_bar() as bar:
        task = bar.add_task("Training", total=settings.schedule.steps)

        def on_step(step: Step) -> None:
            bar.update(task, completed=step.number, description=f"Training, loss {step.loss:.3f}")
            for name, scores in (step.validation or {}).items():
                say(f"Step {step.number} of {step.total}, {name}: {describe_scores(scores)}")

        card = train_nuclei(data, out, settings, start, device, on_step)
    if settings.test:
        from pluto_training.evaluate import add_test_scores

        say("Scoring the test sets")
        card = add_test_scores(out, data, settings.test, device)
    print(describe_head(out, card))


@app.command()
def tiles(
    data: Annotated[
        Path, typer.Argument(help="A folder with one folder of pictures a class, or the root of a recipe's paths.")
    ],
    out: Out,
    recipe: Recipe = None,
    start_from: StartFrom = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The most iterations in one fit. [default: 300]")] = None,
    mpp: Mpp = None,
    backbone: Backbone = None,
    patch_size: PatchSize = None,
    tile_size: TileSize = None,
    tile_mpp: TileMpp = None,
    device: Device = "auto",
) -> None:
    """Train a linear tile head. The same command resumes a run that was stopped.

    Pictures that are smaller or coarser than the default tile set the head's tile size and resolution.
    """
    from napari_pluto.models.classifier import load_classifier, save_classifier
    from pluto_training.recipe import read_recipe_as
    from pluto_training.tile_head import train_tiles
    from pluto_training.tile_recipe import TileRecipe, overridden

    require_suffix(out.name, SUFFIX, "--out")
    if out.is_dir():
        raise PlutoError(f"--out is the folder {out}. Give the name of a file.")
    start = load_classifier(_head_to_start_from(start_from, "tiles")) if start_from else None
    settings = overridden(read_recipe_as(TileRecipe, recipe) if recipe else TileRecipe(), steps, mpp)
    backbone = backbone and embedding_settings(backbone, None, None, None).backbone
    embedding = {"backbone": backbone, "patch_size": patch_size, "tile_size": tile_size, "tile_mpp": tile_mpp}
    with _stage_bar() as on_stage:
        head = train_tiles(data, settings, start, embedding=embedding, device=device, on_stage=on_stage)
    save_classifier(out, head)
    print(describe_head(out, head.card))


def evaluate(
    head: Annotated[str, typer.Argument(help="A head's name or file.")],
    data: Annotated[Path, typer.Argument(help="Labelled data, laid out as for training that kind of head.")],
    as_json: AsJson = False,
    mpp: Mpp = None,
    device: Device = "auto",
    quality: QualityName = "balanced",
    slides: SlideFolder = None,
    embeddings: EmbeddingsFolder = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Score a head on labelled data. Outlines: PQ, AJI, Dice, IoU and F1. Classes: balanced accuracy, AUROC, F1."""
    head_file = find_head(head)
    kind = head_kind(head_file)
    if kind != "mil" and any(each is not None for each in (slides, embeddings, workers, scheduler)):
        raise PlutoError("--slides, --embeddings, --workers and --scheduler are for a MIL head. Leave them out.")
    match kind:
        case "tiles":
            scores = _evaluate_tiles(head_file, data, mpp, device)
        case "mil":
            from pluto_training.mil_study import MilJob

            job = MilJob(data, slides=slides, embeddings=embeddings, mpp=mpp, device=device)
            scores = evaluate_mil(head_file, job, workers, scheduler)
        case _:
            scores = _evaluate_nuclei(head_file, data, mpp, device, quality)
    metrics = {name: value for name, value in scores.items() if name not in ("images", "slides")}
    print(json.dumps(scores) if as_json else describe_scores(metrics))


def _evaluate_tiles(head: Path, data: Path, mpp: float | None, device: str) -> dict[str, float]:
    from napari_pluto.models.classifier import load_classifier
    from pluto_training.tile_head import evaluate_tiles

    with _stage_bar() as on_stage:
        return evaluate_tiles(load_classifier(head), data, mpp, device, on_stage)


def _evaluate_nuclei(head: Path, data: Path, mpp: float | None, device: str, quality: str) -> dict[str, float]:
    from napari_pluto.inference.segment import warm_segmenter
    from pluto_training.datasets import read_samples

    samples = read_samples(data, mpp)
    segmenter = warm_segmenter(head, device, quality=find_quality(quality))

    from pluto_training.evaluate import evaluate as score

    with progress_bar() as bar:
        return score(segmenter, bar.track(samples, description="Scoring")) | {"images": len(samples)}


def _head_to_start_from(name: str, kind: str) -> Path:
    path = find_head(name)
    if (found := head_kind(path)) != kind:
        raise ModelError(f"{path.stem} {KINDS[found][0]}. Give --start-from a head that {KINDS[kind][0]}.")
    return path


@contextmanager
def _stage_bar() -> Iterator[Callable[[str, int, int], None]]:
    with progress_bar() as bar:
        task = bar.add_task("Reading the pictures", total=None)

        def show(stage: str, done: int, total: int) -> None:
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage, completed=done, total=total)
            bar.update(task, completed=done)

        yield show
