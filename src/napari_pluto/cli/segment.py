"""`segment`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.annotations import RegionFile, region_of
from napari_pluto.cli.terminal import Device, Mpp, QualityName, Scheduler, Slides, Workers, export_formats
from napari_pluto.models.cards import find_head, read_card
from napari_pluto.models.quality import BALANCED, find_quality


def segment(
    slides: Slides,
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    head: Annotated[str, typer.Option(help="nuclei, glands, or another head's name or file.")] = "nuclei",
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
    """Find the nuclei or glands of slides. A run that was stopped carries on where it was."""
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.inference.segment_task import SegmentTask
    from napari_pluto.results.export import FORMATS

    formats, head_file = export_formats(export, FORMATS), find_head(head).absolute()
    read_card(head_file)
    area = region_of(region, slides)
    task = SegmentTask(
        head_file, out.absolute(), formats, area, find_quality(quality), not all_area, device, corrections
    )
    run_cohort(task, slides, out, mpp=mpp, device=device, workers=workers, scheduler=scheduler)
