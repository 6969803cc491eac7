"""`score`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel, ValidationError

from napari_pluto.cli.annotations import given_region
from napari_pluto.cli.terminal import (
    Artefacts,
    Device,
    Mpp,
    QualityName,
    Scheduler,
    Slides,
    Workers,
    export_formats,
    given,
)
from napari_pluto.errors import PlutoError
from napari_pluto.models.runtime.quality import find_quality

_HAS_DAB = {"h-dab": True, "h-e": False, "h&e": False, "auto": None}
_FLAGS = {"hotspot_diameter_um": "hotspot-diameter", "hotspot_min_cells": "hotspot-cells"}
_Vector = Annotated[str | None, typer.Option(metavar="R,G,B", help="The stain's vector. By default it is estimated.")]


def score(
    out: Annotated[Path, typer.Option(help="The project's folder.")],
    slides: Slides = None,
    stain: Annotated[str | None, typer.Option(help="h-dab; h-e, for counts alone; or auto.")] = None,
    region: Annotated[
        Path | None, typer.Option(help="An annotation file, or a folder with one named after each slide.")
    ] = None,
    thresholds: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C",
            help="DAB densities of 1+, 2+ and 3+. By default 0.2,0.4,0.6, with the first fitted to the stain.",
        ),
    ] = None,
    white: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="The background, up to 255. By default it is estimated.")
    ] = None,
    haematoxylin: _Vector = None,
    dab: _Vector = None,
    types: Annotated[
        str | None, typer.Option(help="A cell-types head's name or file, or none. By default the slide's.")
    ] = None,
    head: Annotated[str | None, typer.Option(help="A nuclei head's name or file. By default the slide's.")] = None,
    hotspot_diameter: Annotated[float | None, typer.Option(help="In microns. By default 500.")] = None,
    hotspot_cells: Annotated[int | None, typer.Option(help="The fewest in a hotspot. By default 100.")] = None,
    export: Annotated[
        str | None, typer.Option(help="Of the nuclei: geojson, csv, parquet, or none. By default geojson,csv.")
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Write an HTML report for each slide.")] = False,
    anonymous: Annotated[bool, typer.Option("--anonymous", help="Write reports without the slide's name.")] = False,
    corrections: Annotated[
        bool | None, typer.Option("--corrections/--no-corrections", help="Apply the slide's edits, as by default.")
    ] = None,
    keep_artefacts: Artefacts = None,
    mpp: Mpp = None,
    device: Device = "auto",
    quality: QualityName = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Give percent positive, H-score and cells per mm² for each region and type. Slides are segmented if need be."""
    from napari_pluto.analysis.score.analysis import REPORT, Score
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.project.project import Project
    from napari_pluto.storage.nuclei.score_settings import ScoreSettings
    from napari_pluto.storage.nuclei.stains import Stains
    from napari_pluto.storage.segmentation.export import FORMATS

    if stain is not None and (stain := stain.lower()) not in _HAS_DAB:
        raise PlutoError(f"--stain does not know '{stain}'. Give h-dab, h-e or auto.")
    settings = _checked(
        ScoreSettings,
        thresholds=_three(thresholds, "thresholds", "0.2,0.4,0.6"),
        hotspot_diameter_um=hotspot_diameter,
        hotspot_min_cells=hotspot_cells,
    )
    if stain:
        settings["has_dab"] = _HAS_DAB[stain]
    stains = _checked(
        Stains,
        white=_three(white, "white", "240,238,235"),
        haematoxylin=_three(haematoxylin, "haematoxylin", "0.65,0.70,0.29"),
        dab=_three(dab, "dab", "0.27,0.57,0.78"),
    )
    formats = None if export is None else export_formats(export, FORMATS)
    if has_report := report or anonymous:
        formats = (*(Score().formats if formats is None else formats), REPORT)
    find_head = Project(out).find_head
    options = given(
        head=head and find_head(head),
        types=types and ("none" if types.lower() == "none" else find_head(types)),
        formats=formats,
        regions=given_region(region),
        settings=settings or None,
        stains=stains or None,
        shows_name=not anonymous if has_report else None,
        quality=quality and find_quality(quality).name,
        is_corrected=corrections,
        keeps_artefacts=keep_artefacts,
    )
    analysis = Score(device=device, **options)
    analysis.check_heads()
    run_cohort(analysis, slides, out, mpp=mpp, workers=workers, scheduler=scheduler)


def _three(text: str | None, flag: str, example: str) -> list[float] | None:
    if text is None:
        return None
    try:
        first, second, third = map(float, text.replace(",", " ").split())
    except ValueError:
        raise PlutoError(f"--{flag} is '{text}'. Give three numbers, such as {example}.") from None
    return [first, second, third]


def _checked(model: type[BaseModel], **fields: object) -> dict[str, object]:
    """The fields that were given, once the model has accepted them."""
    fields = given(**fields)
    try:
        model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else "haematoxylin and --dab"
        raise PlutoError(f"--{_FLAGS.get(name, name)}: {first['msg'].removeprefix('Value error, ')}.") from error
    return fields
