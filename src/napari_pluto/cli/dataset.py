"""`dataset`."""

from pathlib import Path
from typing import Annotated, cast

import typer

from napari_pluto.cli.options import Mpp
from napari_pluto.cli.terminal import TERMINAL, say, showing_progress
from napari_pluto.errors import PlutoError


def dataset(
    kind: Annotated[
        str,
        typer.Argument(
            help="nuclei or glands (reviewed regions), regions (a map's masks), tiles (named regions) or mil (labels)."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The data set's folder: a new one, or one to add to.")],
    slides: Annotated[
        list[Path] | None, typer.Argument(help="Slides, folders of them, or CSV lists. By default, all corrected ones.")
    ] = None,
    project: Annotated[
        Path | None, typer.Option(help="The project that has the corrections. [default: the viewer's own]")
    ] = None,
    mpp: Mpp = None,
    tile_size: Annotated[int, typer.Option(help="For tiles: their side in pixels.")] = 224,
    tile_mpp: Annotated[float, typer.Option(help="For tiles: their microns per pixel.")] = 0.5,
    max_tiles: Annotated[int, typer.Option(help="For tiles: the most of one class from one slide.")] = 500,
) -> None:
    """Export corrections as data for `train`. Exporting again adds and refreshes, and never duplicates."""
    from napari_pluto.analysis.dataset.export import write_dataset
    from napari_pluto.analysis.dataset.tiles import Tiling
    from napari_pluto.analysis.resolution import with_given_mpp
    from napari_pluto.project.project import Project
    from napari_pluto.slide.listing import list_slides
    from napari_pluto.storage.datasets.manifest import DatasetKind

    if mpp and not slides:
        raise PlutoError("--mpp is for slides that are named. Name them, or leave it out.")
    listed = with_given_mpp(list_slides(slides), mpp, TERMINAL) if slides else None
    tiling = Tiling(tile_size, tile_mpp, max_tiles)
    if project and not Project(project).exists and not slides:
        raise PlutoError(f"{project} is not a project. Give --project the folder that was given to --out or --results.")
    with showing_progress() as progress:
        source = Project.open(project, progress)
        exported = write_dataset(cast(DatasetKind, kind.lower()), out, source, listed, tiling, progress)
    say(f"{exported.data} holds {exported}.")
    if exported.failures:
        raise typer.Exit(1)
