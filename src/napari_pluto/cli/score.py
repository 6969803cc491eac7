"""`score`."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel, ValidationError

from napari_pluto.cli.options import (
    Artefacts,
    Device,
    Mpp,
    QualityName,
    Scheduler,
    Slides,
    Workers,
    given,
    given_region,
)
from napari_pluto.cli.terminal import say
from napari_pluto.errors import PlutoError, first_fault
from napari_pluto.models.runtime.quality import find_quality
from napari_pluto.runner.formats import export_formats
from napari_pluto.wording import count_of

_HAS_DAB = {"h-dab": True, "h-e": False, "h&e": False, "auto": None}
_FLAGS = {
    "cell_expansion_um": "cell-expansion",
    "hotspot_diameter_um": "hotspot-diameter",
    "hotspot_min_cells": "hotspot-cells",
    "distance_to": "distance-to",
    "within_um": "within",
    "band_um": "bands",
    "filters": "filter",
}
_Vector = Annotated[str | None, typer.Option(metavar="R,G,B", help="The stain's vector. By default it is estimated.")]


def score(
    out: Annotated[Path, typer.Option(help="The project's folder.")],
    slides: Slides = None,
    stain: Annotated[str | None, typer.Option(help="h-dab; h-e, for counts alone; or auto.")] = None,
    marker: Annotated[str | None, typer.Option(help="The antibody, such as Ki-67 or HER2.")] = None,
    staining: Annotated[
        str | None, typer.Option(help="Where DAB is graded: nuclear, cytoplasmic, membranous, or by default auto.")
    ] = None,
    cell_expansion: Annotated[
        float | None, typer.Option(help="Grow nuclei by so many microns, and export them as cells. By default 5.")
    ] = None,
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
    map_head: Annotated[
        str | None,
        typer.Option("--map", help="The head that maps the tissue, or none. Its epithelium is tumour or normal."),
    ] = None,
    distance_to: Annotated[
        str | None,
        typer.Option(metavar="WHAT", help="A class of the map, regions:CLASS or cells:TYPE. By default epithelium."),
    ] = None,
    within: Annotated[
        str | None, typer.Option(metavar="MICRONS", help="Score only what is inside that or this near, or none.")
    ] = None,
    bands: Annotated[
        str | None,
        typer.Option(metavar="MICRONS", help="Write bands.csv, with bands this wide on both sides, or none."),
    ] = None,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter", metavar="NAME=LEAST..MOST", help="Such as area=10..200 or circularity=0.5.., or none."
        ),
    ] = None,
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
    from napari_pluto.storage.nuclei.staining import PARTS
    from napari_pluto.storage.nuclei.stains import Stains
    from napari_pluto.storage.segmentation.export import FORMATS

    if stain is not None and (stain := stain.lower()) not in _HAS_DAB:
        raise PlutoError(f"--stain does not know '{stain}'. Give h-dab, h-e or auto.")
    if staining is not None and (staining := staining.lower()) not in ("auto", *PARTS):
        raise PlutoError(f"--staining does not know '{staining}'. Give auto, nuclear, cytoplasmic or membranous.")
    settings = _checked(
        ScoreSettings,
        marker=marker,
        staining=staining,
        cell_expansion_um=cell_expansion,
        thresholds=_three(thresholds, "thresholds", "0.2,0.4,0.6"),
        hotspot_diameter_um=hotspot_diameter,
        hotspot_min_cells=hotspot_cells,
        distance_to=distance_to and distance_to.strip(),
        filters=_ranges(filters) if filters else None,
    )
    for name, text in (("within_um", within), ("band_um", bands)):
        if text is not None:
            settings[name] = _checked(ScoreSettings, **{name: _microns(text, _FLAGS[name])}).get(name)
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
        map=map_head and ("none" if map_head.lower() == "none" else find_head(map_head)),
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
    try:
        run_cohort(analysis, slides, out, mpp=mpp, workers=workers, scheduler=scheduler)
    except typer.Exit:
        _say_stainings(out / analysis.table_names[0])
        raise


def _say_stainings(scores: Path) -> None:
    """Of all the project's slides, so that one which differs from the rest stands out."""
    from napari_pluto.tables import read_table

    with suppress(PlutoError, OSError):
        of_slides = {row.cells["slide"]: row.cells.get("staining") for row in read_table(scores, ("slide",))}
        if counts := Counter(filter(None, of_slides.values())).most_common():
            words = (f"{staining} in {count_of(count, 'slide')}" for staining, count in counts)
            say(f"The staining is {', '.join(words)}.")


def _three(text: str | None, flag: str, example: str) -> list[float] | None:
    if text is None:
        return None
    try:
        first, second, third = map(float, text.replace(",", " ").split())
    except ValueError:
        raise PlutoError(f"--{flag} is '{text}'. Give three numbers, such as {example}.") from None
    return [first, second, third]


def _microns(text: str, flag: str) -> int | None:
    if text.strip().lower() == "none":
        return None
    if not (found := re.fullmatch(r"\s*(-?[0-9]{1,9})(\.0)?\s*([uµμ]m)?\s*", text)):
        raise PlutoError(f"--{flag} is '{text}'. Give whole microns, such as 50, or none.")
    return int(found[1])


def _ranges(texts: list[str]) -> dict[str, list[float | None]]:
    """A measurement's name needs no unit."""
    from napari_pluto.storage.nuclei.score_settings import FILTERED

    ranges, names, number = (
        {},
        {name.split("_")[0]: name for name in FILTERED},
        r"\s*([0-9]+(?:\.[0-9]+)?|\.[0-9]+)?\s*",
    )
    for text in (text for text in texts if text.strip().lower() != "none"):
        if not (found := re.fullmatch(rf"\s*(\w+)\s*={number}\.\.{number}", text.lower())):
            raise PlutoError(f"--filter is '{text}'. Give a range, such as area=10..200, area=10.. or area=..200.")
        if (name := names.get(found[1], found[1])) in ranges:
            raise PlutoError(f"--filter names {name} twice. Give both ends at once, as in area=10..200.")
        ranges[name] = [None if each is None else float(each) for each in found.groups()[1:]]
    return ranges


def _checked(model: type[BaseModel], **fields: object) -> dict[str, object]:
    """The fields that were given, once the model has accepted them."""
    fields = given(**fields)
    try:
        model.model_validate(fields)
    except ValidationError as error:
        place, cause = first_fault(error)
        name = place.partition(".")[0] or "haematoxylin and --dab"
        raise PlutoError(f"--{_FLAGS.get(name, name)}: {cause}.") from error
    return fields
