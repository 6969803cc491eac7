"""The options of the commands that embed tiles."""

from typing import Annotated, Any

import typer

from napari_pluto.models.embedding_settings import DEFAULT_BACKBONE, EmbeddingSettings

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
AllArea = Annotated[bool, typer.Option("--all-area", help="Take glass too, without finding tissue.")]


def embedding_settings(
    backbone: str | None, patch_size: int | None, tile_size: int | None, tile_mpp: float | None
) -> EmbeddingSettings:
    """None is the default."""
    return EmbeddingSettings(backbone=backbone, patch_size=patch_size, tile_size=tile_size, tile_mpp=tile_mpp)


def given_embedding(
    backbone: str | None, patch_size: int | None, tile_size: int | None = None, tile_mpp: float | None = None
) -> dict[str, Any]:
    """Those that were given, to take the place of a recipe's or a head's."""
    named = {"backbone": in_full(backbone), "patch_size": patch_size, "tile_size": tile_size, "tile_mpp": tile_mpp}
    return {name: value for name, value in named.items() if value is not None}


def in_full(backbone: str | None) -> str | None:
    return embedding_settings(backbone, None, None, None).backbone if backbone else None
