"""`score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import BaseModel, ValidationError

from napari_pluto.cli.terminal import Device, Mpp, QualityName, Scheduler, Slides, Workers, export_formats, say
from napari_pluto.errors import PlutoError
from napari_pluto.models.quality import BALANCED, find_quality

if TYPE_CHECKING:
    from napari_pluto.inference.cohort import Outcome
    from napari_pluto.results.corrections import NamedRegion

_HAS_DAB = {"h-dab": True, "h-e": False, "h&e": False, "auto": None}
_FLAGS = {"hotspot_diameter_um": "hotspot-diameter", "hotspot_min_cells": "hotspot-cells"}
_Vector = Annotated[str | None, typer.Option(metavar="R,G,B", help="The stain's vector. By default it is estimated.")]


def score(
    slides: Slides,
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    stain: Annotated[str, typer.Option(help="h-dab; h-e, for counts alone; or auto.")] = "auto",
    region: Annotated[
        Path | None, typer.Option(help="An annotation file, or a folder with one named after each slide.")
    ] = None,
    thresholds: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="DAB densities of 1+, 2+ and 3+. By default 0.2,0.4,0.6.")
    ] = None,
    white: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="The background, up to 255. By default it is estimated.")
    ] = None,
    haematoxylin: _Vector = None,
    dab: _Vector = None,
    types: Annotated[str, typer.Option(help="A cell-types head's name or file, or none.")] = "cell-types",
    head: Annotated[str, typer.Option(help="A nuclei head's name or file.")] = "nuclei",
    hotspot_diameter: Annotated[float | None, typer.Option(help="In microns. By default 500.")] = None,
    hotspot_cells: Annotated[int | None, typer.Option(help="The fewest in a hotspot. By default 100.")] = None,
    export: Annotated[str, typer.Option(help="Of the nuclei: geojson, csv, parquet, or none.")] = "geojson,csv",
    report: Annotated[bool, typer.Option("--report", help="Write an HTML report for each slide.")] = False,
    anonymous: Annotated[bool, typer.Option("--anonymous", help="Write reports without the slide's name.")] = False,
    corrections: Annotated[bool, typer.Option(help="Apply all that was done in the viewer.")] = True,
    mpp: Mpp = None,
    device: Device = "auto",
    quality: QualityName = BALANCED.name,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Give percent positive, H-score and cells per mm² for each region and type. Slides are segmented if need be."""
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.inference.cohort import Status
    from napari_pluto.inference.score import nuclei_head, types_head
    from napari_pluto.inference.score_task import ScoreTask, write_tables
    from napari_pluto.results.export import FORMATS
    from napari_pluto.results.score_settings import ScoreSettings
    from napari_pluto.results.score_tables import require_room_for_tables
    from napari_pluto.results.stains import Stains

    if (stain := stain.lower()) not in _HAS_DAB:
        raise PlutoError(f"--stain does not know '{stain}'. Give h-dab, h-e or auto.")
    settings = _checked(
        ScoreSettings,
        has_dab=_HAS_DAB[stain],
        thresholds=_three(thresholds, "thresholds", "0.2,0.4,0.6"),
        hotspot_diameter_um=hotspot_diameter,
        hotspot_min_cells=hotspot_cells,
    )
    stains = _checked(
        Stains,
        white=_three(white, "white", "240,238,235"),
        haematoxylin=_three(haematoxylin, "haematoxylin", "0.65,0.70,0.29"),
        dab=_three(dab, "dab", "0.27,0.57,0.78"),
    )
    require_room_for_tables(out)
    task = ScoreTask(
        out=out.absolute(),
        head=nuclei_head(head),
        types=None if types.lower() == "none" else types_head(types),
        formats=export_formats(export, FORMATS),
        regions=_regions(region),
        settings=settings,
        stains=stains,
        has_report=report or anonymous,
        shows_name=not anonymous,
        quality=find_quality(quality),
        device=device,
        is_corrected=corrections,
    )

    def gather(outcomes: list["Outcome"]) -> None:
        failed = [each.case.path for each in outcomes if each.status == Status.FAILED]
        stopped = [each.case.path for each in outcomes if each.status == Status.STOPPED]
        count, others = write_tables(task, failed, stopped)
        if count:
            left_out = f" Slides scored here with other options or heads are left out ({others:,})." * bool(others)
            say(f"The scores are in {out / 'scores.csv'}.{left_out}")

    run_cohort(task, slides, out, mpp=mpp, device=device, workers=workers, scheduler=scheduler, gather=gather)


def _three(text: str | None, flag: str, example: str) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        first, second, third = map(float, text.replace(",", " ").split())
    except ValueError:
        raise PlutoError(f"--{flag} is '{text}'. Give three numbers, such as {example}.") from None
    return first, second, third


def _checked(model: type[BaseModel], **fields: object) -> dict[str, object]:
    """Those that are given."""
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        model.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else "haematoxylin and --dab"
        raise PlutoError(f"--{_FLAGS.get(name, name)}: {first['msg'].removeprefix('Value error, ')}.") from error
    return given


def _regions(path: Path | None) -> "list[NamedRegion] | Path | None":
    """Only GeoJSON lies the same on every slide, and can be read once."""
    from napari_pluto.results.regions import read_named_regions

    if path and not path.exists():
        raise PlutoError(f"{path} does not exist. Give --region an annotation file, or a folder of them.")
    if path and path.is_file() and path.suffix.lower() in (".geojson", ".json"):
        return read_named_regions(path)
    return path and path.absolute()
