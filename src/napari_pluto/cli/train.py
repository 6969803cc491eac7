"""`train` and `evaluate`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from napari_pluto.cli.describe import describe_head, describe_scores
from napari_pluto.cli.embedding_options import Backbone, PatchSize, TileMpp, TileSize, in_full
from napari_pluto.cli.mil import EmbeddingsFolder, SlideFolder, evaluate_mil
from napari_pluto.cli.terminal import (
    AsJson,
    Device,
    Mpp,
    QualityName,
    Scheduler,
    Workers,
    printable,
    progress_bar,
    require_suffix,
)
from napari_pluto.cli.train_instances import train_in_terminal, train_types_in_terminal
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import (
    SUFFIX,
    Architecture,
    InstanceKind,
    find_head,
    find_head_of_kind,
    head_kind,
    read_card,
)
from napari_pluto.models.kinds import OBJECT_KINDS
from napari_pluto.models.quality import find_quality

app = typer.Typer(help="Train a head on the frozen backbone.", rich_markup_mode=None)

Out = Annotated[Path, typer.Option(help="The head to write: NAME.safetensors.")]
Recipe = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
StartFrom = Annotated[str | None, typer.Option(help="A head to carry on from, by name or file.")]
TypeNames = Annotated[
    str | None,
    typer.Option(help="Cell types for the values 1, 2, ... in classes/, between commas, with - for one to leave out."),
]


def _instance_command(kind: InstanceKind) -> None:
    @app.command(
        kind,
        help=f"Train a head that outlines {kind}, or fine-tune one with --start-from. It ends with scores and "
        "pictures of a held-out part. The same command resumes a run that was stopped.",
    )
    def train(
        data: Annotated[
            Path, typer.Argument(help="A folder with images/ and instances/, or the root of a recipe's paths.")
        ],
        out: Out,
        recipe: Recipe = None,
        start_from: StartFrom = None,
        steps: Annotated[int | None, typer.Option(min=1, help="The schedule is stretched to this length.")] = None,
        architecture: Annotated[
            Architecture | None, typer.Option(case_sensitive=False, help="Of a new head. [default: hover]")
        ] = None,
        pyramid: Annotated[
            Literal["adapter", "plain"] | None,
            typer.Option(case_sensitive=False, help="What a new Mask R-CNN or Mask2Former reads. [default: adapter]"),
        ] = None,
        classes: Annotated[
            str | None,
            typer.Option(help="Names for the values 1, 2, ... in classes/, between commas; or none, to ignore them."),
        ] = None,
        hold_out: Annotated[
            float | None, typer.Option(min=0, max=0.5, help="The share of objects that is only scored. [default: 0.2]")
        ] = None,
        backbone: Annotated[
            str | None,
            typer.Option(metavar="ID|FILE", help="[default: that of the head to start from, or dinov2-small-tissue]"),
        ] = None,
        mpp: Mpp = None,
        device: Device = "auto",
    ) -> None:
        from pluto_training.recipe import recipe_faults
        from pluto_training.tuning_job import GlandsJob, NucleiJob

        start = _start_for(out, start_from, kind)
        with recipe_faults(None):
            job = (NucleiJob if kind == "nuclei" else GlandsJob)(
                data=data,
                start_from=start,
                recipe=recipe,
                steps=steps,
                architecture=architecture,
                pyramid=pyramid,
                classes=classes,
                hold_out=hold_out,
                backbone=backbone,
                mpp=mpp,
                device=device,
            )
        train_in_terminal(job, out)


for _kind in OBJECT_KINDS:
    _instance_command(_kind)


@app.command()
def cell_types(
    data: Annotated[
        Path,
        typer.Argument(help="A folder with images/ and points/, or instances/ and classes/; or a recipe's root."),
    ],
    out: Out,
    recipe: Recipe = None,
    start_from: StartFrom = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The most iterations in one fit. [default: 100]")] = None,
    classes: TypeNames = None,
    backbone: Annotated[str | None, typer.Option(metavar="ID|FILE", help="[default: facebook/dinov2-small]")] = None,
    mpp: Mpp = None,
    device: Device = "auto",
) -> None:
    """Train a head that types nuclei, or fine-tune one with --start-from. The same command resumes a stopped run."""
    from pluto_training.recipe import recipe_faults
    from pluto_training.types_job import TypesJob

    start = _start_for(out, start_from, "cell-types")
    with recipe_faults(None):
        job = TypesJob(
            data=data,
            start_from=start,
            recipe=recipe,
            steps=steps,
            classes=classes,
            backbone=backbone,
            mpp=mpp,
            device=device,
        )
    train_types_in_terminal(job, out)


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

    _require_head_file(out)
    backbone = in_full(backbone)
    start = load_classifier(find_head_of_kind(start_from, "tiles")) if start_from else None
    settings = overridden(read_recipe_as(TileRecipe, recipe) if recipe else TileRecipe(), steps, mpp)
    embedding = {"backbone": backbone, "patch_size": patch_size, "tile_size": tile_size, "tile_mpp": tile_mpp}
    with _stage_bar() as on_stage:
        head = train_tiles(data, settings, start, embedding=embedding, device=device, on_stage=on_stage)
    save_classifier(out, head)
    print(describe_head(out))


def evaluate(
    head: Annotated[str, typer.Argument(help="A head's name or file.")],
    data: Annotated[Path, typer.Argument(help="Labelled data, laid out as for training that kind of head.")],
    as_json: AsJson = False,
    mpp: Mpp = None,
    device: Device = "auto",
    quality: QualityName = "balanced",
    classes: TypeNames = None,
    slides: SlideFolder = None,
    embeddings: EmbeddingsFolder = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Score a head on labelled data.

    Outlines: PQ, AJI, Dice, IoU and F1; with classes, the PQ of each and their mean; for glands, the GlaS challenge's
    scores too. Cell types: macro F1 at the labelled nuclei, and of finding and typing them together. Tiles and slides:
    balanced accuracy, AUROC and F1.
    """
    head_file = find_head(head)
    kind = head_kind(head_file)
    if kind != "mil" and any(each is not None for each in (slides, embeddings, workers, scheduler)):
        raise PlutoError("--slides, --embeddings, --workers and --scheduler are for a MIL head. Leave them out.")
    if kind != "cell-types" and classes is not None:
        raise PlutoError("--classes is for a cell-types head. Leave it out.")
    match kind:
        case "cell-types":
            scores = _evaluate_types(head_file, data, mpp, classes, device, quality)
        case "tiles":
            scores = _evaluate_tiles(head_file, data, mpp, device)
        case "mil":
            from pluto_training.mil_study import MilJob

            job = MilJob(data, slides=slides, embeddings=embeddings, mpp=mpp, device=device)
            scores = evaluate_mil(head_file, job, workers, scheduler)
        case _:
            scores = _evaluate_instances(head_file, data, mpp, device, quality)
    metrics = {name: value for name, value in scores.items() if name not in ("images", "slides")}
    print(json.dumps(scores) if as_json else printable(describe_scores(metrics)))


def _evaluate_tiles(head: Path, data: Path, mpp: float | None, device: str) -> dict[str, float]:
    from napari_pluto.models.classifier import load_classifier
    from pluto_training.tile_head import evaluate_tiles

    with _stage_bar() as on_stage:
        return evaluate_tiles(load_classifier(head), data, mpp, device, on_stage)


def _evaluate_types(
    head: Path, data: Path, mpp: float | None, classes: str | None, device: str, quality: str
) -> dict[str, float]:
    from napari_pluto.models.types_head import load_types_head
    from pluto_training.types_data import read_typed, split_names

    loaded = load_types_head(head)
    images = read_typed(data, mpp, loaded.card.tokens.mpp, split_names(classes), loaded.card)

    from pluto_training.types_scores import evaluate_types

    with _stage_bar() as on_stage:
        scores = evaluate_types(loaded, images, device, quality, partial(on_stage, "Scoring"))
    return scores | {"images": len(images.samples)}


def _evaluate_instances(head: Path, data: Path, mpp: float | None, device: str, quality: str) -> dict[str, float]:
    from napari_pluto.inference.segment import warm_segmenter
    from pluto_training.class_names import read_for_head

    samples, classes = read_for_head(data, mpp, read_card(head))
    segmenter = warm_segmenter(head, device, quality=find_quality(quality))

    from pluto_training.evaluate import evaluate as score

    with progress_bar() as bar:
        return score(segmenter, bar.track(samples, description="Scoring"), classes) | {"images": len(samples)}


def _require_head_file(out: Path) -> None:
    require_suffix(out.name, SUFFIX, "--out")
    if out.is_dir():
        raise PlutoError(f"--out is the folder {out}. Give the name of a file.")


def _start_for(out: Path, name: str | None, kind: str) -> Path | None:
    _require_head_file(out)
    start = find_head_of_kind(name, kind) if name else None
    if start and out.exists() and out.samefile(start):
        raise PlutoError("--out is the head to start from, which would be lost. Give another name.")
    return start


@contextmanager
def _stage_bar() -> Iterator[Callable[[str, int, int], None]]:
    with progress_bar() as bar:
        task = bar.add_task("Reading the pictures", total=None)

        def show(stage: str, done: int, total: int) -> None:
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage, completed=done, total=total)
            bar.update(task, completed=done)

        yield show
