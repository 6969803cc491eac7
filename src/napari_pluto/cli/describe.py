"""`info` and `heads`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.options import AsJson, Mpp
from napari_pluto.cli.terminal import printable, say
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import HEAD_KINDS
from napari_pluto.models.cards import list_heads, read_any_card


def info(slide: Annotated[Path, typer.Argument(help="A slide.")], as_json: AsJson = False, mpp: Mpp = None) -> None:
    """Print a slide's size, resolution and levels."""
    from napari_pluto.slide.opening import open_slide

    opened = open_slide(slide, mpp)
    levels = [
        {"width": level.width, "height": level.height, "downsample": opened.width / level.width}
        for level in opened.levels
    ]
    if as_json:
        print(json.dumps({"width": opened.width, "height": opened.height, "mpp": opened.mpp, "levels": levels}))
        return
    print(f"width   {opened.width}\nheight  {opened.height}")
    print(f"mpp     {opened.mpp:g}" if opened.mpp else "mpp     unknown (analysis needs --mpp)")
    print("levels  " + ", ".join(f"{level.width} × {level.height}" for level in opened.levels))


def heads() -> None:
    """List the shipped heads and your own, with their licences, scores and limits."""
    failed = False
    for path in list_heads():
        try:
            print(describe_head(path))
        except PlutoError as error:
            say(f"Error: {error}")
            failed = True
    raise typer.Exit(int(failed))


def describe_head(path: Path) -> str:
    card = read_any_card(path)
    kind = HEAD_KINDS[card.kind]
    rows = [
        ("file", str(path)),
        ("kind", f"{kind.name}: {kind.does}, with '{kind.command}'"),
        *card.details().items(),
        ("licence", card.licence),
        *(("trained on", f"{data.name}, {data.images} images: {data.licence}") for data in card.training_data),
        *(("scores", f"{name}: {describe_scores(scores)}") for name, scores in card.scores.items()),
        ("limits", card.limits),
    ]
    lines = [f"{path.stem}: {card.description or card.kind}", *(f"  {name:<12}{text}" for name, text in rows if text)]
    return "\n".join(map(printable, lines))


def describe_scores(scores: dict[str, float]) -> str:
    spellings = {"dice": "Dice", "iou": "IoU", "balanced_accuracy": "balanced accuracy"}
    spellings |= {"object_f1": "GlaS F1", "object_dice": "object Dice", "object_hausdorff": "Hausdorff distance"}
    spellings |= {"detection_f1": "detection F1", "detection_and_type_f1": "detection and type F1"}
    spellings |= {name: f"F1 of {name[3:]}" for name in scores if name.startswith("f1_")}
    spellings |= {name: f"Dice{name[4:]}" for name in scores if name.startswith("dice of ")}
    return ", ".join(f"{spellings.get(name, name.upper())} {value:.3f}" for name, value in scores.items())
