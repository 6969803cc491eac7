"""`train`, `compare` and `evaluate`. Each fills in the settings of a kind of job, and calls that kind's code."""

import json
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_pluto.atomic import replacing
from napari_pluto.cli.describe import describe_head, describe_scores
from napari_pluto.cli.options import AsJson, given
from napari_pluto.cli.terminal import aligned, printable, say
from napari_pluto.cli.training.options import CLUSTER, TILING, optional, steps_option, with_options
from napari_pluto.cli.training.terminal import print_and_save, terminal_reporter
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import HEAD_KINDS, OBJECT_KINDS
from napari_pluto.models.cards import find_head, head_kind
from napari_pluto.wording import option

if TYPE_CHECKING:
    from pluto_training.jobs.kind import Outcome

app = typer.Typer(help="Train a head on the frozen backbone.", rich_markup_mode=None)

_TABLE = "A CSV of slide,label[,group][,mpp], or CLAM's case_id,slide_id,label."
_MIL_OPTIONS = ("test", "folds", "slides", "test_slides", "embeddings", *CLUSTER)
_MIL_STEPS = steps_option("The steps of each fold and of the final head. [default: 300, more for many slides]")


def _add_command(kind: str, about: str, data_help: str, *shared: str, **own: Any) -> None:
    @app.command(kind, help=f"{about} The same command resumes a run that was stopped.")
    @with_options("recipe", "start_from", *shared, "mpp", "device", **own)
    def command(
        data: Annotated[Path, typer.Argument(help=data_help)],
        out: Annotated[Path, typer.Option(help="The head to write: NAME.safetensors.")],
        **options: Any,
    ) -> None:
        _train(kind, out, data=data, **options)


for _kind in OBJECT_KINDS:
    _add_command(
        _kind,
        f"Train a head that outlines {_kind}, or fine-tune one with --start-from.",
        "A folder with images/ and instances/, or the root of a recipe's paths.",
        *("architecture", "pyramid", "hold_out"),
        steps=steps_option("The schedule is stretched to this length."),
        classes=optional(str, "Names for the values 1, 2, ... in classes/, between commas; or none, to ignore them."),
        backbone=optional(str, "[default: that of the head to start from, or dinov2-small-tissue]", metavar="ID|FILE"),
    )
_add_command(
    "cell-types",
    "Train a head that types nuclei, or fine-tune one with --start-from.",
    "A folder with images/ and points/, or instances/ and classes/; or a recipe's root.",
    "classes",
    steps=steps_option("The most iterations in one fit. [default: 100]"),
    backbone=optional(str, "[default: facebook/dinov2-small]", metavar="ID|FILE"),
)
_add_command(
    "regions",
    "Train a head that maps regions, or fine-tune one with --start-from tissue-map.",
    "A folder with images/ and masks/, or the root of a recipe's paths.",
    steps=steps_option("[default: 200 from a head, 300 from none]"),
    classes=optional(str, "Names for the values 1, 2, ... in masks/, between commas, with - for one to leave out."),
    hold_out=optional(float, "The share of slides or images that is only scored. [default: 0.2]", min=0, max=0.5),
    backbone=optional(str, "[default: that of the head to start from, or dinov2-small-tissue]", metavar="ID|FILE"),
)
_add_command(
    "tiles",
    "Train a linear tile head. Pictures that are smaller or coarser than the default tile set its size and resolution.",
    "A folder with one folder of pictures a class, or the root of a recipe's paths.",
    *TILING,
    steps=steps_option("The most iterations in one fit. [default: 300]"),
)
_add_command(
    "mil",
    "Cross-validate and train a slide classifier (AdditiveMIL). Its report goes beside the head.",
    _TABLE,
    *_MIL_OPTIONS,
    *TILING,
    steps=_MIL_STEPS,
)


def _train(name: str, out: Path, workers: int | None = None, scheduler: str | None = None, **options: Any) -> None:
    from pluto_training.instances.pictures import sheet
    from pluto_training.jobs.command import train_head
    from pluto_training.jobs.kinds import find_kind

    with terminal_reporter(runs := out.parent / f"{out.stem}.runs", workers, scheduler) as reporter:
        outcome = train_head(find_kind(name), options, out, reporter)
    print(describe_head(out), end="\n\n")
    _print_outcome(outcome)
    if outcome.report:
        say(f"The report is {out.parent / outcome.report}, with the scores and predictions beside it.")
    elif reporter.pictures:
        with replacing(page := runs / "held-out.png") as scratch:
            sheet(reporter.pictures).save(scratch, format="png")
        print(printable(f"Pictures of the held-out part: {page}"))


def _print_outcome(outcome: "Outcome") -> None:
    if outcome.before:
        width = max(18, *(len(name) + 1 for name in outcome.after))
        print(f"  {'held out':<{width}}{'before':>8}{'after':>8}")
        for name, after in outcome.after.items():
            before = f"{outcome.before[name]:.3f}" if name in outcome.before else ""
            print(f"  {name:<{width}}{before:>8}{after:>8.3f}")
    print(printable(outcome.verdict))


@with_options("recipe", *_MIL_OPTIONS, "tile_size", "tile_mpp", "mpp", "device", steps=_MIL_STEPS)
def compare(
    table: Annotated[Path, typer.Argument(help=_TABLE)],
    out: Annotated[Path, typer.Option(help="The folder for the table, and for each row's head and report.")],
    backbone: Annotated[
        list[str] | None, typer.Option(metavar="ID|FILE", help="Repeat it for each. [default: dinov2-small-tissue]")
    ] = None,
    patch_size: Annotated[
        list[int] | None, typer.Option(help="Repeat it for each. [default: 16, or another backbone's own]")
    ] = None,
    **options: Any,
) -> None:
    """Compare backbones and patch sizes as slide classifiers: on the same folds, and out of domain with --test."""
    from napari_pluto.tables import write_table
    from pluto_training.jobs.command import settings_from_options
    from pluto_training.mil.compare import compare_heads, csv_rows, table_rows
    from pluto_training.mil.settings import MIL, MilSettings

    with terminal_reporter(out, *map(options.pop, CLUSTER)) as reporter:
        settings = settings_from_options(MIL, options | {"data": table})
        assert isinstance(settings, MilSettings)
        heads = compare_heads(settings, backbone or (), patch_size or (), reporter)
    write_table(out / "comparison.csv", csv_rows(heads))
    print_and_save(out / "comparison.txt", aligned(table_rows(heads)))
    say(f"Percentages: the mean (SD) of 1,000 bootstraps. The table and each head's report are in {out}.")


@with_options("mpp", "device", "quality", "classes", "slides", "embeddings", *CLUSTER)
def evaluate(
    head: Annotated[str, typer.Argument(help="A head's name or file.")],
    data: Annotated[Path, typer.Argument(help="Labelled data, laid out as for training that kind of head.")],
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Score a head on labelled data.

    Outlines: PQ, AJI, Dice, IoU and F1; with classes, the PQ of each and their mean; for glands, the GlaS challenge's
    scores too. Cell types: macro F1 at the labelled nuclei, and of finding and typing them together. Maps: pooled
    Dice of each class. Tiles and slides: balanced accuracy, AUROC and F1.
    """
    from pluto_training.jobs.kinds import find_kind

    head_file = find_head(head)
    kind = find_kind(head_kind(head_file))
    evaluator = resolve_name(kind.evaluator)
    accepted = {name: value for name, value in options.items() if name in signature(evaluator).parameters}
    usable = {*accepted, "quality", *(CLUSTER if "embeddings" in accepted else ())}
    if unusable := [option(name) for name in given(**options) if name not in usable]:
        raise PlutoError(f"{head_file.stem} {HEAD_KINDS[kind.name].does}. Leave out {' and '.join(unusable)}.")
    with terminal_reporter(Path(), options["workers"], options["scheduler"]) as reporter:
        scores = evaluator(head_file, data, reporter, **accepted)
    metrics = {name: value for name, value in scores.items() if name not in ("images", "slides")}
    print(json.dumps(scores) if as_json else printable(describe_scores(metrics)))
