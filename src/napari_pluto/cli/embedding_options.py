"""The options of the commands that embed tiles."""

from pathlib import Path
from typing import Annotated, Any

import typer

from napari_pluto.cli.annotations import given_region
from napari_pluto.cli.terminal import given
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE
from napari_pluto.models.backbone.files import canonical_name

Backbone = Annotated[
    str | None,
    typer.Option(
        metavar="ID|FILE",
        help="A Hugging Face id, a timm name or a file; imported:NAME for imported features. "
        f"[default: {DEFAULT_BACKBONE}]",
    ),
]
PatchSize = Annotated[
    int | None,
    typer.Option(help="8 sees the most and 32 is the fastest. [default: 16, or another backbone's own]"),
]
TileSize = Annotated[int | None, typer.Option(help="A tile's side in pixels. [default: 224]")]
TileMpp = Annotated[float | None, typer.Option(help="A tile's microns per pixel, such as 0.25, 1 or 2. [default: 0.5]")]
AllArea = Annotated[bool | None, typer.Option("--all-area", help="Take glass too, without finding tissue.")]


def given_embedding(
    backbone: str | None, patch_size: int | None, tile_size: int | None = None, tile_mpp: float | None = None
) -> dict[str, Any]:
    """The settings that the user gave, which override those of a recipe, a head or the last run."""
    backbone = canonical_name(backbone) if backbone else None
    return given(backbone=backbone, patch_size=patch_size, tile_size=tile_size, tile_mpp=tile_mpp)


def given_area(region: Path | None, all_area: bool | None) -> dict[str, Any]:
    """Either option replaces both of the last run's. A bad file is refused before any slide is touched."""
    if region is None and all_area is None:
        return {}
    return {"region": given_region(region), "tissue_only": not all_area}
