"""`embed`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.annotations import RegionFile, region_of
from napari_pluto.cli.embedding_options import (
    AllArea,
    Backbone,
    PatchSize,
    TileMpp,
    TileSize,
    embedding_settings,
)
from napari_pluto.cli.terminal import Device, Mpp, Scheduler, Slides, Workers, export_formats
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp
from napari_pluto.locations import stem_of


def embed(
    slides: Slides,
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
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
    all_area: AllArea = False,
    mpp: Mpp = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Embed the tiles of slides, for any head to reuse. A run that was stopped carries on where it was."""
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.inference.embed_import import ImportHints
    from napari_pluto.inference.embed_task import EmbedTask, ImportTask

    formats = export_formats(export or ("none" if import_h5 else "h5"), ("h5",))
    task: EmbedTask | ImportTask
    if import_h5 is None:
        settings = embedding_settings(backbone, patch_size, tile_size, tile_mpp)
        area = region_of(region, slides)
        task = EmbedTask(settings, out.absolute(), formats, area, not all_area, device)
    else:
        if patch_size or region or all_area:
            raise PlutoError(
                "--import-h5 takes all of a file's tiles. Leave out --patch-size, --region and --all-area."
            )
        if (tile_size is not None or tile_mpp is not None) and not 0 < (tile_size or 0) < 2**16:
            raise PlutoError("Give --tile-size as the side in pixels at which the tiles were cut, such as 256.")
        _require_importable(import_h5, slides)
        hints = ImportHints(backbone, tile_size, None if tile_mpp is None else checked_mpp(tile_mpp))
        task = ImportTask(import_h5.absolute(), out.absolute(), formats, hints, _shared_stems(slides))
    run_cohort(task, slides, out, mpp=mpp, device=device, workers=workers, scheduler=scheduler)


def _shared_stems(slides: list[Path]) -> frozenset[str]:
    from napari_pluto.slide.listing import list_slides

    distinct = {(each.path.resolve(), stem_of(each.path).casefold()) for each in list_slides(slides)}
    return frozenset(stem for stem, count in Counter(stem for _, stem in distinct).items() if count > 1)


def _require_importable(source: Path, slides: list[Path]) -> None:
    from napari_pluto.slide.listing import list_slides

    if not source.exists():
        raise PlutoError(f"There is no file or folder {source}. Check --import-h5.")
    if source.is_file() and len(list_slides(slides)) > 1:
        raise PlutoError(f"{source.name} holds one slide's features. For several slides, give --import-h5 a folder.")
