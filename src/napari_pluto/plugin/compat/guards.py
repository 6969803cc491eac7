"""Wrappers for the parts of napari that would hold a whole slide in memory.

napari has no hook for any of them. Other images behave as before, and no preference is changed.
"""

import math
from collections.abc import Callable
from functools import cache, partial, partialmethod
from importlib import import_module
from pathlib import Path
from typing import Any

import napari
import numpy as np
import tifffile
from napari.components import ViewerModel
from napari.layers import Image, Layer, Shapes
from napari.settings import get_settings
from napari.utils.notifications import show_info, show_warning

from napari_pluto.errors import PlutoError
from napari_pluto.plugin.compat.patching import attempt
from napari_pluto.plugin.compat.window import new_labels_button, open_viewers
from napari_pluto.slide.formats.dicom import dicom_series
from napari_pluto.slide.slide import Slide

Reader = Callable[[str], Any]
_HELD_PIXELS = 2**26
"""The most pixels that napari may hold as one array."""
_DRAWN_PIXELS = 2**24
"""The most pixels that napari may read and draw at once."""


def guard(viewer: napari.Viewer, read_slides: Reader) -> None:
    _wrap_napari(read_slides)
    with attempt("keep new labels within memory"):
        # The button still holds the method as it was when the window was made.
        button, new_labels = new_labels_button(viewer), viewer._new_labels
        button.clicked.disconnect()
        button.clicked.connect(lambda: new_labels())


@cache
def _wrap_napari(read_slides: Reader) -> None:
    with attempt("keep napari's own reader from loading a whole slide"):
        reader = import_module("napari_builtins.io._read")
        _wrap(reader, "_magic_imreader", lambda builtin: partial(_open_lazily, builtin, read_slides))
        _wrap(reader, "imread", lambda builtin: partial(_read_unless_large, builtin))
    with attempt("keep the choice of resolution within memory"):
        open_viewers()  # The wrapper will need it.
        field = import_module("napari.layers._scalar_field.scalar_field").ScalarFieldBase
        _wrap(field, "locked_data_level", lambda level: level.setter(partial(_lock_level, level.fset)))
    with attempt("keep new labels within memory"):
        _wrap(ViewerModel, "_new_labels", lambda builtin: lambda viewer: _add_labels_that_fit(builtin, viewer))
    with attempt("keep labels that are made from shapes within memory"):
        open_viewers()
        _wrap(Shapes, "to_labels", lambda builtin: partialmethod(_shapes_to_labels, builtin))


def _wrap(owner: object, name: str, wrapper_of: Callable[[Any], object]) -> None:
    setattr(owner, name, wrapper_of(getattr(owner, name)))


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


def _add_labels_that_fit(builtin: Callable[[ViewerModel], None], viewer: ViewerModel) -> None:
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


def _shapes_to_labels(layer: Shapes, builtin: Callable[[Shapes, Any], Any], labels_shape: Any = None) -> Any:
    if labels_shape is not None and np.prod(labels_shape, dtype=float) > _HELD_PIXELS and _is_beside_a_slide(layer):
        raise PlutoError("Labels for the whole slide would not fit in memory. Keep these as shapes.")
    return builtin(layer, labels_shape)


def _is_slide(layer: Layer) -> bool:
    return isinstance(layer, Image) and any(isinstance(value, Slide) for value in layer.metadata.values())


def _is_beside_a_slide(layer: Layer) -> bool:
    return any(layer in viewer.layers and any(map(_is_slide, viewer.layers)) for viewer in open_viewers())
