"""The options that commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE
from napari_pluto.models.backbone.files import canonical_name
from napari_pluto.models.runtime.quality import QUALITIES


def _checked_mpp(mpp: float | None) -> float | None:
    return None if mpp is None else checked_mpp(mpp)


Mpp = Annotated[
    float | None,
    typer.Option(
        help="Microns per pixel of the slides that record none. If all do, it overrides them.", callback=_checked_mpp
    ),
]
Artefacts = Annotated[
    bool | None,
    typer.Option("--keep-artefacts/--no-artefacts", help="Take ink, folds and blur too. By default they are left out."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
QualityName = Annotated[
    str | None, typer.Option(help=" ".join(f"{quality.name}: {quality.description}" for quality in QUALITIES))
]
Slides = Annotated[
    list[Path] | None,
    typer.Argument(
        help="Slides, folders of them, or CSV lists. With none, those of the project, as they were last set."
    ),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Run this many slides at once, in a local cluster. With GPUs, one on each.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the dask cluster at this address.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ANNOTATION_FORMATS = "QuPath GeoJSON; ASAP, ImageScope, HALO or NDP.view XML; or a label image"
RegionFile = Annotated[
    Path | None, typer.Option(help=f"Only these areas: {ANNOTATION_FORMATS}. Or a folder with a file for each slide.")
]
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


def given(**options: Any) -> dict[str, Any]:
    """The options that the user gave. The rest come from the slide's settings, or from its last run."""
    return {name: value for name, value in options.items() if value is not None}


def given_region(path: Path | None) -> Path | None:
    if path and not path.exists():
        raise PlutoError(f"{path} does not exist. Give --region an annotation file, or a folder of them.")
    return path and path.absolute()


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
