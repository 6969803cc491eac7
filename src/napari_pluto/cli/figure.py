"""`figure`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.options import Mpp, given, given_region
from napari_pluto.cli.terminal import say, showing_progress

_SHOW = (
    "Between commas: nuclei, types, grades, hotspots, glands, regions, a head's name such as tissue-map, "
    "HEAD:CLASS for a heatmap, or none. [default: the outlines, or else the latest map; and the regions]"
)


def figure(
    slide: Annotated[Path, typer.Argument(help="A slide.")],
    to: Annotated[Path, typer.Option(help="The picture to write: .png, .tif or .jpg.")],
    out: Annotated[Path | None, typer.Option(help="The slide's project. [default: the viewer's own]")] = None,
    region: Annotated[Path | None, typer.Option(help="An annotation file. The figure is the box around it.")] = None,
    width: Annotated[int | None, typer.Option(metavar="PIXELS", help="[default: 2,000 on the longer side]")] = None,
    show: Annotated[list[str] | None, typer.Option(metavar="WHAT", help=_SHOW)] = None,
    opacity: Annotated[float | None, typer.Option(help="Of maps, from 0 to 1. [default: 0.5]")] = None,
    dpi: Annotated[int | None, typer.Option(help="The printed resolution in the file. [default: 300]")] = None,
    scale_bar: Annotated[bool, typer.Option(help="Draw a scale bar.")] = True,
    legend: Annotated[bool, typer.Option(help="Add a legend below.")] = True,
    mpp: Mpp = None,
) -> None:
    """Draw a slide or a region with its stored results, a scale bar and a legend. No model is run."""
    from napari_pluto.figures.render import DPI
    from napari_pluto.project.project import Project
    from napari_pluto.runner.figure import plan_figure, save_outside
    from napari_pluto.slide.opening import open_slide

    options = given(width=width, opacity=opacity, scale_bar=scale_bar, legend=legend)
    with showing_progress() as progress:
        words = ",".join(show) if show else None
        spec = plan_figure(open_slide(slide, mpp), out, given_region(region), words, progress, **options)
        picture = save_outside(Project(out), spec, to, progress, DPI if dpi is None else dpi)
    say(f"Wrote {to}: {picture.width:,} × {picture.height:,} px")
