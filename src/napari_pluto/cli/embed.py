"""`embed`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.options import (
    AllArea,
    Backbone,
    Device,
    Mpp,
    PatchSize,
    RegionFile,
    Scheduler,
    Slides,
    TileMpp,
    TileSize,
    Workers,
    given,
    given_area,
    given_embedding,
)
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp
from napari_pluto.locations import stem_of
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.runner.formats import export_formats


def embed(
    out: Annotated[Path, typer.Option(help="The project's folder.")],
    slides: Slides = None,
    backbone: Backbone = None,
    patch_size: PatchSize = None,
    tile_size: TileSize = None,
    tile_mpp: TileMpp = None,
    export: Annotated[
        str | None, typer.Option(help="h5 for TRIDENT's layout, or none. [default: h5, but none with --import-h5]")
    ] = None,
    import_h5: Annotated[
        Path | None,
        typer.Option(
            "--import-h5",
            metavar="FILE|DIR",
            help="Take the features from CLAM or TRIDENT files that are named after the slides, and run no model. "
            "--backbone then names them, and --tile-size and --tile-mpp say how their tiles were cut.",
        ),
    ] = None,
    region: RegionFile = None,
    all_area: AllArea = None,
    mpp: Mpp = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Embed the tiles of slides, for any head to reuse. A run that was stopped carries on where it was."""
    from napari_pluto.analysis.embed.analysis import Embed, ImportEmbeddings
    from napari_pluto.cli.cohort import run_cohort

    options = given(formats=None if export is None else export_formats(export, Embed.all_formats), device=device)
    analysis: Embed | ImportEmbeddings
    if import_h5 is None:
        settings = given_embedding(backbone, patch_size, tile_size, tile_mpp)
        analysis = Embed(**given(settings=settings or None), **given_area(region, all_area), **options)
        if slides:
            EmbeddingSettings(**settings)  # Settings that do not fit each other are refused once, not for each slide.
    else:
        if patch_size or region or all_area:
            raise PlutoError(
                "--import-h5 takes all of a file's tiles. Leave out --patch-size, --region and --all-area."
            )
        if (tile_size is not None or tile_mpp is not None) and not 0 < (tile_size or 0) < 2**16:
            raise PlutoError("Give --tile-size as the side in pixels at which the tiles were cut, such as 256.")
        paths = _slide_paths(slides, out)
        _require_importable(import_h5, len(paths))
        stems = Counter(stem for _, stem in {(path.resolve(), stem_of(path).casefold()) for path in paths})
        analysis = ImportEmbeddings(
            source=import_h5.absolute(),
            shared_stems=frozenset(stem for stem, count in stems.items() if count > 1),
            backbone=backbone,
            tile_size=tile_size,
            tile_mpp=None if tile_mpp is None else checked_mpp(tile_mpp),
            **options,
        )
    run_cohort(analysis, slides, out, mpp=mpp, workers=workers, scheduler=scheduler)


def _slide_paths(slides: list[Path] | None, out: Path) -> list[Path]:
    from napari_pluto.project.project import Project
    from napari_pluto.slide.listing import list_slides

    if slides:
        return [each.path for each in list_slides(slides)]
    project = Project.open(out)
    return [entry.located(project.folder) for entry in project.slides.entries()]


def _require_importable(source: Path, slide_count: int) -> None:
    if not source.exists():
        raise PlutoError(f"There is no file or folder {source}. Check --import-h5.")
    if source.is_file() and slide_count > 1:
        raise PlutoError(f"{source.name} holds one slide's features. For several slides, give --import-h5 a folder.")
