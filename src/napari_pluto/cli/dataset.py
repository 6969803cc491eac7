"""`dataset`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.terminal import Mpp, progress_bar, say
from napari_pluto.errors import PlutoError


def dataset(
    kind: Annotated[
        str, typer.Argument(help="nuclei or glands (reviewed regions), tiles (named regions) or mil (slide labels).")
    ],
    out: Annotated[Path, typer.Option(help="The data set's folder: a new one, or one to add to.")],
    slides: Annotated[
        list[Path] | None, typer.Argument(help="Slides, folders of them, or CSV lists. By default, all corrected ones.")
    ] = None,
    mpp: Mpp = None,
    tile_size: Annotated[int, typer.Option(help="For tiles: their side in pixels.")] = 224,
    tile_mpp: Annotated[float, typer.Option(help="For tiles: their microns per pixel.")] = 0.5,
    max_tiles: Annotated[int, typer.Option(help="For tiles: the most of one class from one slide.")] = 500,
) -> None:
    """Export corrections as data for `train`. Exporting again adds and refreshes, and never duplicates."""
    from typing import cast

    from napari_pluto.inference.dataset import export_dataset
    from napari_pluto.inference.dataset_tiles import Tiling
    from napari_pluto.results.dataset_manifest import DatasetKind
    from napari_pluto.slide.listing import list_slides

    if mpp and not slides:
        raise PlutoError("--mpp is for slides that are named. Name them, or leave it out.")
    listed = [replace(entry, mpp=mpp or entry.mpp) for entry in list_slides(slides)] if slides else None
    with progress_bar() as bar:
        task = bar.add_task("Exporting", total=100)
        exported = export_dataset(
            cast(DatasetKind, kind.lower()),
            out,
            listed,
            tiling=Tiling(tile_size, tile_mpp, max_tiles),
            on_progress=lambda done, total: bar.update(task, completed=100 * done // total),
            on_warning=lambda text: say(f"Warning: {text}"),
        )
    say(f"{exported.data} holds {exported}.")
    if exported.failures:
        raise typer.Exit(1)
