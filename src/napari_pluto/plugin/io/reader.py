"""napari's reader and its Open Sample entries."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Layer
from napari.utils import resize_dask_cache

from napari_pluto.plugin.compat.guards import guard
from napari_pluto.plugin.widgets.waiting import wait_for
from napari_pluto.slide.formats.dicom import dicom_series
from napari_pluto.slide.opening import SUFFIXES, is_zarr, open_slide
from napari_pluto.slide.overview import build_overview, needs_overview
from napari_pluto.slide.pyramid import dask_pyramid
from napari_pluto.slide.samples import cmu_sample, ihc_sample
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.label_image import IMAGE_SUFFIXES, covers, label_image_shape

SLIDE_KEY = "napari_pluto.slide"
DRAWING_KEY = "napari_pluto.drawing"
"""In a layer's metadata, a function that gives the layer as a figure's `Drawing`."""
OWNER_KEY = "napari_pluto.drawn_on"
"""In the metadata of a layer: the `owner_name` of the slide that it belongs to."""
BUILDING_OVERVIEW = "Building an overview"
_CACHE_BYTES = 500_000_000
LayerData = tuple[Any, dict[str, Any], str]


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    paths = [path] if isinstance(path, str) else path
    return read_slides if all(is_slide(Path(each)) for each in paths) else None


def read_slides(path: str | list[str]) -> list[LayerData]:
    layers = [slide_layer_data(_viewable(open_slide(each))) for each in ([path] if isinstance(path, str) else path)]
    if viewer := napari.current_viewer():
        viewer.canvas.overlays.scale_bar.visible = True
        guard(viewer, read_slides)
    return layers


def slide_layer_data(slide: Slide) -> LayerData:
    # Left alone, napari's cache would grow to a quarter of the machine's memory as the user pans.
    resize_dask_cache(min(_CACHE_BYTES, resize_dask_cache().cache.available_bytes))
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


def owner_name(slide: Slide) -> str:
    """What marks a layer as this slide's. It is known before the slide's pixels are hashed."""
    return str(slide.path)


def placement(slide: Slide) -> dict[str, Any]:
    """A layer's scale and units: microns, or pixels while the resolution is unknown."""
    return {"scale": (slide.mpp or 1.0,) * 2, "units": ("micrometer" if slide.mpp else "pixel",) * 2}


def open_ihc_sample() -> list[LayerData]:
    return read_slides(str(ihc_sample()))


def open_cmu_sample() -> list[LayerData]:
    return read_slides(str(wait_for(lambda _: cmu_sample(), "Downloading the sample")))


def shown_image() -> Layer | None:
    """The layer of the slide that the user is looking at."""
    viewer = napari.current_viewer()
    images = [layer for layer in (viewer.layers if viewer else ()) if SLIDE_KEY in layer.metadata]
    return max(reversed(images), key=lambda layer: layer.visible, default=None)


def is_label_image(path: Path) -> bool:
    """An image of one channel, in the proportions of the slide that is shown."""
    if path.suffix.lower() not in IMAGE_SUFFIXES or (image := shown_image()) is None:
        return False
    try:
        height, width, channels = label_image_shape(path)
    except Exception:  # The reader of slides will name the fault.
        return False
    return channels == 1 and covers(width, height, image.metadata[SLIDE_KEY])


def is_slide(path: Path) -> bool:
    if path.is_dir():
        return is_zarr(path) or bool(dicom_series(path))
    return path.suffix.lower() in SUFFIXES and not is_label_image(path)


def _viewable(slide: Slide) -> Slide:
    return wait_for(partial(build_overview, slide), BUILDING_OVERVIEW) if needs_overview(slide) else slide
