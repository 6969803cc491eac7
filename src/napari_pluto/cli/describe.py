"""`info` and `heads`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_pluto.cli.terminal import AsJson, Mpp, printable, say
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import (
    ARCHITECTURE_NAMES,
    INSTANCE_KINDS,
    KINDS,
    DetectorSettings,
    HeadCard,
    head_kind,
    list_heads,
    read_card,
)

if TYPE_CHECKING:
    from napari_pluto.models.classifier import ClassifierCard
    from napari_pluto.models.types_head import TypesCard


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
            print(describe_head(path, read_any_card(path)))
        except PlutoError as error:
            say(f"Error: {error}")
            failed = True
    raise typer.Exit(int(failed))


def read_any_card(path: Path) -> "HeadCard | TypesCard | ClassifierCard":
    from napari_pluto.models.classifier import read_classifier_card
    from napari_pluto.models.types_head import KIND, read_types_card

    if (kind := head_kind(path)) in INSTANCE_KINDS:
        return read_card(path)
    return read_types_card(path) if kind == KIND else read_classifier_card(path)


def describe_head(path: Path, card: "HeadCard | TypesCard | ClassifierCard") -> str:
    does, command = KINDS[card.kind]
    if isinstance(card, HeadCard):
        network = ARCHITECTURE_NAMES[card.architecture]
        if isinstance(card.network, DetectorSettings):
            network += " on a ViT-Adapter" if card.network.pyramid == "adapter" else " on a plain feature pyramid"
        about = [
            ("network", network),
            ("classes", ", ".join(card.classes) if len(card.classes) > 1 else ""),
            ("works at", f"{card.mpp:g} mpp, patch {card.patch_size}, on {card.backbone.id}"),
        ]
        limits = ""
    elif card.kind == "cell-types":
        about = [
            ("classes", ", ".join(card.classes)),
            ("tumour", card.tumour),
            ("works at", f"{card.tokens.mpp:g} mpp, patch {card.tokens.patch_size}, on {card.backbone.id}"),
        ]
        limits = card.limits
    else:
        tiles = card.embedding
        patch = f"patch {tiles.patch_size}" if tiles.patch_size else "its own patch"
        stride = "" if tiles.stride == tiles.tile_size else f" every {tiles.stride} px"
        about = [
            ("for", card.tissue),
            ("classes", ", ".join(card.classes)),
            (
                "works at",
                f"{tiles.tile_mpp:g} mpp, tiles of {tiles.tile_size} px{stride}, {patch}, on {tiles.backbone}",
            ),
        ]
        limits = card.limits
    rows = [
        ("file", str(path)),
        ("kind", f"{card.kind}: {does}, with '{command}'"),
        *about,
        ("licence", card.licence),
        *(("trained on", f"{data.name}, {data.images} images: {data.licence}") for data in card.training_data),
        *(("scores", f"{name}: {describe_scores(scores)}") for name, scores in card.scores.items()),
        ("limits", limits),
    ]
    lines = [f"{path.stem}: {card.description or card.kind}", *(f"  {name:<12}{text}" for name, text in rows if text)]
    return "\n".join(map(printable, lines))


def describe_scores(scores: dict[str, float]) -> str:
    spellings = {"dice": "Dice", "iou": "IoU", "balanced_accuracy": "balanced accuracy"}
    spellings |= {"object_f1": "GlaS F1", "object_dice": "object Dice", "object_hausdorff": "Hausdorff distance"}
    spellings |= {"detection_f1": "detection F1", "detection_and_type_f1": "detection and type F1"}
    spellings |= {name: f"F1 of {name[3:]}" for name in scores if name.startswith("f1_")}
    return ", ".join(f"{spellings.get(name, name.upper())} {value:.3f}" for name, value in scores.items())
