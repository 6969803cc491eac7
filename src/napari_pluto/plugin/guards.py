"""Wrappers for the parts of napari that would hold a whole slide in memory.

napari has no hook for any of them. Other images behave as before, and no preference is changed.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
import tifffile
from napari.components import ViewerModel
from napari.layers import Image, Layer, Shapes
from napari.layers._scalar_field.scalar_field import ScalarFieldBase
from napari.settings import get_settings
from napari.utils.notifications import show_info, show_warning
from napari_builtins.io import _read as builtin_reader

from napari_pluto.errors import PlutoError
from napari_pluto.slide.dicom import dicom_series
from napari_pluto.slide.slide import Slide

Reader = Callable[[str], Any]
_HELD_PIXELS = 2**26
"""The most that napari may hold as one array."""
_DRAWN_PIXELS = 2**24
"""The most that it may read and draw at once."""


def guard(viewer: napari.Viewer, read_slides: Reader) -> None:
    _wrap_napari(read_slides)
    # The button still holds the method as it was when the window was made.
    button = viewer.window._qt_viewer.layerButtons.newLabelsButton
    button.clicked.disconnect()
    button.clicked.connect(lambda: viewer._new_labels())


@cache
def _wrap_napari(read_slides: Reader) -> None:
    level, new_labels, to_labels = ScalarFieldBase.locked_data_level, ViewerModel._new_labels, Shapes.to_labels
    wrappers = (
        (builtin_reader, "_magic_imreader", partial(_open_lazily, builtin_reader._magic_imreader, read_slides)),
        (builtin_reader, "imread", partial(_read_unless_large, builtin_reader.imread)),
        (ScalarFieldBase, "locked_data_level", level.setter(partial(_lock_level, level.fset))),
        (ViewerModel, "_new_labels", lambda viewer: _new_labels(new_labels, viewer)),
        (Shapes, "to_labels", lambda layer, labels_shape=None: _shapes_to_labels(to_labels, layer, labels_shape)),
    )
    for owner, name, wrapper in wrappers:
        setattr(owner, name, wrapper)


def _open_lazily(builtin: Reader, read_slides: Reader, path: str) -> Any:
    if not isinstance(path, str) or not (_is_large_slide(path) or _is_dicom_slide(Path(path))):
        return builtin(path)
    layers = read_slides(path)
    show_info("Opened with PLUTO's reader: napari's own would load the whole slide into memory.")
    return layers


def _read_unless_large(builtin: Reader, path: str) -> Any:
    """This is reached by the files of a folder or a stack."""
    if _is_large_slide(path):
        raise PlutoError(f"{Path(path).name} is too large to be part of a stack. Open slides one at a time.")
    return builtin(path)


def _is_large_slide(path: str) -> bool:
    try:
        with tifffile.TiffFile(path) as file:
            page = file.series[0].keyframe
            is_colour = page.samplesperpixel >= 3 and page.dtype == np.uint8
            return is_colour and page.imagewidth * page.imagelength > _HELD_PIXELS
    except Exception:  # It is no TIFF, or one whose fault napari's reader will name.
        return False


def _is_dicom_slide(path: Path) -> bool:
    if path.is_dir():
        return bool(dicom_series(path))
    return path.suffix.lower() == ".dcm" and any(path in files for files in dicom_series(path.parent))


def _lock_level(lock: Callable[[Any, int | None], None], layer: Any, level: int | None) -> None:
    if level in range(len(layer.level_shapes)) and _is_beside_a_slide(layer):
        pixels = math.prod(layer.level_shapes[level][-2:].tolist())
        if pixels > _DRAWN_PIXELS:
            show_warning("That level is too large to draw. Keep the resolution on Auto, and zoom in instead.")
            layer.events.locked_data_level()  # This puts the dropdown back.
            return
    lock(layer, level)


def _new_labels(builtin: Callable[[ViewerModel], None], viewer: ViewerModel) -> None:
    """A layer that would be too large covers the view alone, as finely as fits."""
    slides = [layer for layer in viewer.layers if _is_slide(layer)]
    if not slides or not viewer.layers.selection:
        return builtin(viewer)
    extent = viewer.layers.get_extent(viewer.layers.selection)
    if not np.prod(np.ptp(extent.world, axis=0)[-2:] / extent.step[-2:]) > _HELD_PIXELS:
        return builtin(viewer)
    image, camera = max(slides, key=lambda layer: layer.visible), viewer.scene.camera
    half = np.divide(viewer.canvas.size, 2 * camera.zoom)
    pixel = image.extent.step
    corners = np.clip([camera.center[-2:] - half, camera.center[-2:] + half], *image.extent.world)
    first, last = np.rint(corners / pixel)
    factor = math.ceil(math.sqrt(np.prod(last - first + 1) / _DRAWN_PIXELS))
    viewer.add_labels(
        np.zeros(np.ceil((last - first + 1) / factor).astype(int), get_settings().application.new_labels_dtype),
        name=f"{image.name} - Labels",
        scale=pixel * factor,
        translate=(first + (factor - 1) / 2) * pixel,  # napari places a pixel by its centre.
        units=image.units,
    )
    detail = "in full detail" if factor == 1 else f"at 1/{factor} of the slide's resolution"
    show_info(f"These labels cover the present view, {detail}. All of the slide would not fit in memory.")


def _shapes_to_labels(builtin: Callable[[Shapes, Any], Any], layer: Shapes, shape: Any) -> Any:
    if shape is not None and np.prod(shape, dtype=float) > _HELD_PIXELS and _is_beside_a_slide(layer):
        raise PlutoError("Labels for the whole slide would not fit in memory. Keep these as shapes.")
    return builtin(layer, shape)


def _is_slide(layer: Layer) -> bool:
    return isinstance(layer, Image) and any(isinstance(value, Slide) for value in layer.metadata.values())


def _is_beside_a_slide(layer: Layer) -> bool:
    return any(layer in viewer.layers and any(map(_is_slide, viewer.layers)) for viewer in napari.Viewer._instances)
