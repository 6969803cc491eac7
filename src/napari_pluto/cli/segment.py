"""`segment`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.options import (
    Artefacts,
    Device,
    Mpp,
    QualityName,
    RegionFile,
    Scheduler,
    Slides,
    Workers,
    given,
    given_region,
)
from napari_pluto.runner.formats import export_formats


def segment(
    out: Annotated[Path, typer.Option(help="The project's folder, for the results.")],
    slides: Slides = None,
    head: Annotated[
        str | None,
        typer.Option(help="nuclei, glands, cell-types, or another head's name or file. By default, the slide's own."),
    ] = None,
    types: Annotated[str | None, typer.Option(help="A cell-types head, for the nuclei of another --head.")] = None,
    region: RegionFile = None,
    export: Annotated[
        str | None,
        typer.Option(help="geojson, csv, parquet, several with commas, or none.", show_default="geojson,csv"),
    ] = None,
    mpp: Mpp = None,
    device: Device = "auto",
    quality: QualityName = None,
    all_area: Annotated[
        bool | None, typer.Option("--all-area/--tissue-only", help="Segment glass too, without finding tissue.")
    ] = None,
    corrections: Annotated[
        bool | None, typer.Option(help="Apply your corrections, tissue edits and taught types. It is the default.")
    ] = None,
    keep_artefacts: Artefacts = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the nuclei, typed nuclei or glands of slides. A run that was stopped carries on where it was."""
    from napari_pluto.analysis.segment.analysis import Segment
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.project.project import Project

    options = given(
        formats=None if export is None else export_formats(export, Segment.all_formats),
        region=given_region(region),
        tissue_only=None if all_area is None else not all_area,
        quality=quality,
        is_corrected=corrections,
        keeps_artefacts=keep_artefacts,
    )
    analysis = Segment.with_heads(Project(out), head, types, device=device, **options)
    run_cohort(analysis, slides, out, mpp=mpp, workers=workers, scheduler=scheduler)
