"""`classify`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.annotations import RegionFile
from napari_pluto.cli.embedding_options import AllArea, given_area
from napari_pluto.cli.terminal import Device, Mpp, Scheduler, Slides, Workers, export_formats, given


def classify(
    out: Annotated[Path, typer.Option(help="The project's folder.")],
    slides: Slides = None,
    head: Annotated[
        str | None, typer.Option(help="The name or file of a tile head or a MIL head. [default: each slide's own]")
    ] = None,
    export: Annotated[str | None, typer.Option(help="csv for each tile's scores, or none. [default: csv]")] = None,
    region: RegionFile = None,
    all_area: AllArea = None,
    mpp: Mpp = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Classify the tiles of slides, or whole slides with a MIL head. Slides are embedded unless that is stored."""
    from napari_pluto.analysis.classify.analysis import Classify
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.project.project import Project

    formats = None if export is None else export_formats(export, Classify.all_formats)
    head_file = None if head is None else Project(out).find_head(head)
    analysis = Classify(**given(head=head_file, formats=formats, device=device), **given_area(region, all_area))
    run_cohort(analysis, slides, out, mpp=mpp, workers=workers, scheduler=scheduler)
