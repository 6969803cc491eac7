"""`classify`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.options import AllArea, Device, Mpp, RegionFile, Scheduler, Slides, Workers, given, given_area
from napari_pluto.errors import PlutoError
from napari_pluto.runner.formats import export_formats


def classify(
    out: Annotated[Path, typer.Option(help="The project's folder.")],
    slides: Slides = None,
    head: Annotated[
        str | None,
        typer.Option(help="tissue-map, or another map, tile or MIL head by name or file. [default: each slide's own]"),
    ] = None,
    export: Annotated[
        str | None,
        typer.Option(
            help="csv (each tile's scores, or a map's areas), geojson (a map's polygons) or none. [default: all]"
        ),
    ] = None,
    region: RegionFile = None,
    all_area: AllArea = None,
    corrections: Annotated[
        bool | None, typer.Option(help="Apply your brush strokes and tissue edits to a map. It is the default.")
    ] = None,
    mpp: Mpp = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Map the tissue of slides, or classify their tiles, or whole slides with a MIL head. Stored work is kept."""
    from napari_pluto.analysis.classify.api import analyses_for
    from napari_pluto.analysis.maps.analysis import MapTissue
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.project.project import Project

    project = Project(out)
    head_file = None if head is None else project.find_head(head)
    named = [entry for path in slides or () if (entry := project.slides.at_path(path.absolute()))]
    kinds = analyses_for(head_file, project, named or None)[: 1 if slides else None]
    known = tuple(dict.fromkeys(form for kind in kinds for form in kind.all_formats))
    if corrections is False and MapTissue not in kinds:
        raise PlutoError("--no-corrections is for heads that map regions. Leave it out.")
    asked, analyses = None if export is None else export_formats(export, known), []
    for kind in kinds:
        formats = asked and tuple(form for form in asked if form in kind.all_formats)
        options = given(head=head_file, formats=formats, is_corrected=corrections if kind is MapTissue else None)
        analyses.append(kind(device=device, **options, **given_area(region, all_area)))
    run_cohort(analyses[0], slides, out, mpp=mpp, workers=workers, scheduler=scheduler, then=analyses[1:])
