"""napari's reader and its Open Sample entries."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari

from napari_pluto.slide.opening import SUFFIXES, open_slide
from napari_pluto.slide.pyramid import dask_pyramid
from napari_pluto.slide.samples import cmu_sample, ihc_sample
from napari_pluto.slide.slide import Slide

SLIDE_KEY = "napari_pluto.slide"
LayerData = tuple[Any, dict[str, Any], str]


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    paths = [path] if isinstance(path, str) else path
    return read_slides if all(Path(each).suffix.lower() in SUFFIXES for each in paths) else None


def read_slides(path: str | list[str]) -> list[LayerData]:
    layers = [slide_layer_data(open_slide(each)) for each in ([path] if isinstance(path, str) else path)]
    if viewer := napari.current_viewer():
        viewer.canvas.overlays.scale_bar.visible = True
    return layers


def slide_layer_data(slide: Slide) -> LayerData:
    levels = dask_pyramid(slide)
    options = {
        "name": slide.path.stem,
        "rgb": True,
        "multiscale": len(levels) > 1,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "metadata": {SLIDE_KEY: slide},
    }
    return levels if len(levels) > 1 else levels[0], options | placement(slide), "image"


def placement(slide: Slide) -> dict[str, Any]:
    """A layer's scale and units: microns, or pixels while the resolution is unknown."""
    return {"scale": (slide.mpp or 1.0,) * 2, "units": ("um" if slide.mpp else "pixel",) * 2}


def open_ihc_sample() -> list[LayerData]:
    return read_slides(str(ihc_sample()))


def open_cmu_sample() -> list[LayerData]:
    return read_slides(str(cmu_sample()))
