"""`segment`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.terminal import Device, Mpp, QualityName, Scheduler, Slides, Workers, export_formats
from napari_pluto.models.cards import find_head, read_card
from napari_pluto.models.quality import BALANCED, find_quality


def segment(
    slides: Slides,
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    head: Annotated[str, typer.Option(help="A head's name or file.")] = "nuclei",
    region: Annotated[Path | None, typer.Option(help="GeoJSON of the areas to segment, in level-0 pixels.")] = None,
    export: Annotated[str, typer.Option(help="geojson, csv, both with a comma, or none.")] = "geojson,csv",
    mpp: Mpp = None,
    device: Device = "auto",
    quality: QualityName = BALANCED.name,
    all_area: Annotated[bool, typer.Option("--all-area", help="Segment glass too, without finding tissue.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the nuclei of slides. A run that was stopped carries on where it was."""
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.inference.segment_task import SegmentTask
    from napari_pluto.results.export import FORMATS
    from napari_pluto.results.regions import read_region

    formats, head_file = export_formats(export, FORMATS), find_head(head).absolute()
    read_card(head_file)
    area = read_region(region) if region else None
    task = SegmentTask(head_file, out.absolute(), formats, area, find_quality(quality), not all_area, device)
    run_cohort(task, slides, out, mpp=mpp, device=device, workers=workers, scheduler=scheduler)
