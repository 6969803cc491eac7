"""`segment`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.annotations import RegionFile, region_of
from napari_pluto.cli.terminal import Device, Mpp, QualityName, Scheduler, Slides, Workers, export_formats
from napari_pluto.models.quality import BALANCED, find_quality


def segment(
    slides: Slides,
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    head: Annotated[str, typer.Option(help="nuclei, glands, cell-types, or another head's name or file.")] = "nuclei",
    types: Annotated[str | None, typer.Option(help="A cell-types head, for the nuclei of another --head.")] = None,
    region: RegionFile = None,
    export: Annotated[str, typer.Option(help="geojson, csv, both with a comma, or none.")] = "geojson,csv",
    mpp: Mpp = None,
    device: Device = "auto",
    quality: QualityName = BALANCED.name,
    all_area: Annotated[bool, typer.Option("--all-area", help="Segment glass too, without finding tissue.")] = False,
    corrections: Annotated[bool, typer.Option(help="Apply those that were made in the viewer.")] = True,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the nuclei, typed nuclei or glands of slides. A run that was stopped carries on where it was."""
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.inference.segment_task import SegmentTask
    from napari_pluto.inference.types_heads import heads_for
    from napari_pluto.results.export import FORMATS

    formats, (head_file, types_file) = export_formats(export, FORMATS), heads_for(head, types)
    head_file, types_file = head_file.absolute(), types_file and types_file.absolute()
    area = region_of(region, slides)
    task = SegmentTask(
        head_file, out.absolute(), formats, area, find_quality(quality), not all_area, device, corrections, types_file
    )
    run_cohort(task, slides, out, mpp=mpp, device=device, workers=workers, scheduler=scheduler)
