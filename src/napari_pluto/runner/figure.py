"""The public functions `figure` and `plot`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import shapely
from PIL import Image

from napari_pluto.analysis.regions import read_region
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.errors import PlutoError
from napari_pluto.figures.maps import OPACITY
from napari_pluto.figures.render import DPI, FigureSpec, render, save_figure, width_for
from napari_pluto.geometry import Box, box_on, whole_box
from napari_pluto.progress import OnProgress, Progress, progress_for
from napari_pluto.project.project import Out, Project
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.overlays import NOTHING, Choice, Shown, StoredResults, drawings_of
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.wording import option

if TYPE_CHECKING:
    from matplotlib.axes import Axes

File: TypeAlias = str | os.PathLike[str]
Area: TypeAlias = Sequence[float] | shapely.Geometry | NamedRegion | File | None
Show: TypeAlias = str | Shown | Sequence[str | Shown | Choice] | None
_PLOT_SIDE, _PLOT_DPI = 1200, 150


def figure(
    slide: Slide | File,
    to: File | None = None,
    *,
    out: Out = None,
    region: Area = None,
    width: int | None = None,
    show: Show = None,
    opacity: float = OPACITY,
    scale_bar: bool = True,
    legend: bool = True,
    dpi: int = DPI,
    on_progress: OnProgress | None = None,
) -> Image.Image:
    """A picture of the slide with its results, a scale bar and a legend. `to` is a .png, .tif or .jpg to save it as.

    `region` is a box (left, top, right, bottom) or a shape in level-0 pixels, or an annotation file. `width` is in
    pixels; by default the longer side has 2,000. `show` has results, or words for those that are stored in the
    project `out`: nuclei, types, grades, hotspots, glands, regions, a head's name for its map, HEAD:CLASS for a
    heatmap, or none. `opacity` is that of maps. No model is run.
    """
    progress = progress_for(on_progress)
    spec = plan_figure(
        slide, out, region, show, progress, width=width, opacity=opacity, scale_bar=scale_bar, legend=legend
    )
    if to is None:
        return render(spec, progress)
    return save_outside(Project(out), spec, Path(to), progress, dpi)


def plot(
    slide: Slide | File,
    *,
    ax: "Axes | None" = None,
    out: Out = None,
    region: Area = None,
    show: Show = None,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> "Axes":
    """`figure` on matplotlib axes, whose coordinates are level-0 pixels."""
    progress = progress_for(on_progress)
    spec = plan_figure(slide, out, region, show, progress, longer_side=_PLOT_SIDE, **options)
    picture, box = render(spec, progress), spec.box
    if ax is None:
        from matplotlib import pyplot

        size = picture.width / _PLOT_DPI, picture.height / _PLOT_DPI
        ax = pyplot.figure(figsize=size, dpi=_PLOT_DPI).add_axes((0, 0, 1, 1))
    ax.imshow(picture, extent=(box.left, box.right, box.top + box.height * picture.height / spec.height, box.top))
    ax.set_axis_off()
    ax.set_autoscale_on(False)
    return ax


def plan_figure(
    slide: Slide | File,
    out: Out,
    region: Area,
    show: Show,
    progress: Progress,
    *,
    width: int | None = None,
    opacity: float = OPACITY,
    scale_bar: bool = True,
    legend: bool = True,
    longer_side: int | None = None,
) -> FigureSpec:
    if not 0 <= opacity <= 1:
        raise PlutoError(f"Give {option('opacity')} from 0 to 1.")
    slide = slide if isinstance(slide, Slide) else open_slide(slide)
    items = [each.strip() for each in show.split(",") if each.strip()] if isinstance(show, str) else show
    items = items if items is None or isinstance(items, Sequence) else [items]
    words = [each for each in items or () if isinstance(each, str) and each.casefold() != NOTHING]
    choices = [each if isinstance(each, tuple) else (each, None) for each in items or () if not isinstance(each, str)]
    choices += [(each, None) for result, _ in choices if isinstance(result, Scoring) for each in _regions_of(result)]
    if words or not choices or not slide.mpp:
        project = Project.open(out, progress)
        if store := _store_of(slide, project, progress):
            slide, stored = store.slide, StoredResults(store, progress)
            choices += stored.usual() if items is None else [each for word in words for each in stored.named(word)]
        elif words:
            raise PlutoError(f"{slide.path.name} is not in {project.title}. Give {option('out')} its project.")
        if items is None and not choices:
            progress.warn(f"{slide.path.name} has no results in {project.title}, so the figure shows it bare.")
    box = box_on(slide, _bounds(region, slide))
    width = width_for(box, longer_side) if width is None else round(width)
    return FigureSpec(slide, box, width, drawings_of(choices, opacity, progress), (), scale_bar, legend)


def save_outside(project: Project, spec: FigureSpec, path: Path, progress: Progress, dpi: int) -> Image.Image:
    """Save a figure, but not over any of the project's slides."""
    if path.exists() and project.exists and project.slides.at_path(path.absolute()):
        raise PlutoError(f"{path.name} is a slide of {project.title}. Give another name.")
    return save_figure(spec, path, progress, dpi)


def _store_of(slide: Slide, project: Project, progress: Progress) -> SlideStore | None:
    """A figure adds no new slide to a project."""
    if not project.exists:
        return None
    is_known = project.slides.at_path(slide.path.absolute()) is not None or any(
        (each.width, each.height) == (slide.width, slide.height) and each.identity == slide.identity(progress)
        for each in project.slides.entries()
    )
    return project.store(slide, progress) if is_known else None


def _regions_of(scoring: Scoring) -> list[NamedRegion]:
    return [] if scoring.is_whole_tissue else [NamedRegion(area.geometry, area.name) for area in scoring.areas]


def _bounds(region: Area, slide: Slide) -> Sequence[float]:
    if isinstance(region, str | os.PathLike):
        area = read_region(Path(region), slide)
        return _bounds(area if isinstance(area, shapely.Geometry) else None, slide)
    if isinstance(region, NamedRegion):
        return region.geometry.bounds
    if region is None:
        return whole_box(slide)
    if len(bounds := region.bounds if isinstance(region, shapely.Geometry) else region) != len(Box._fields):
        raise PlutoError(f"Give {option('region')} a box (left, top, right, bottom), a shape or an annotation file.")
    return bounds
