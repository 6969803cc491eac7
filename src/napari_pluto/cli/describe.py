"""`info` and `heads`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.terminal import AsJson, Mpp, say
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import HeadCard, list_heads, read_card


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
    """List the shipped heads and your own, with their licences and scores."""
    failed = False
    for path in list_heads():
        try:
            print(describe_head(path, read_card(path)))
        except PlutoError as error:
            say(f"Error: {error}")
            failed = True
    raise typer.Exit(int(failed))


def describe_head(path: Path, card: HeadCard) -> str:
    lines = [
        f"{path.stem}: {card.description or card.kind}",
        f"  file        {path}",
        f"  works at    {card.mpp:g} mpp, patch {card.patch_size}, on {card.backbone.id}",
        f"  licence     {card.licence}",
        *(f"  trained on  {data.name}, {data.images} images: {data.licence}" for data in card.training_data),
        *(f"  scores      {name}: {describe_scores(scores)}" for name, scores in card.scores.items()),
    ]
    return "\n".join(lines)


def describe_scores(scores: dict[str, float]) -> str:
    spellings = {"dice": "Dice", "iou": "IoU"}
    return ", ".join(f"{spellings.get(name, name.upper())} {value:.3f}" for name, value in scores.items())
