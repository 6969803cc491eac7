"""napari's reader and writer of annotation files. Neither changes a slide's corrections."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Layer
from napari.utils.notifications import show_warning

from napari_pluto.analysis.annotations.exporting import detections
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.io.annotation_layers import (
    MAX_SHAPES,
    OBJECTS_KEY,
    annotations_in,
    fits_shapes_layer,
    layers_of,
)
from napari_pluto.plugin.io.annotation_preview import load_preview, preview_layers
from napari_pluto.plugin.io.reader import OWNER_KEY, SLIDE_KEY, LayerData, is_label_image, owner_name, shown_image
from napari_pluto.plugin.layers.overlay import source_of
from napari_pluto.plugin.widgets.waiting import wait_for
from napari_pluto.progress import Progress
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.files import FILE_SUFFIXES, read_batches, write_batches
from napari_pluto.storage.annotations.label_image import MAX_PIXELS
from napari_pluto.storage.annotations.model import Annotation, ConversionNotes, in_batches
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.segmentation.segmentation import Segmentation


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[Any]] | None:
    is_ours = all(each.suffix.lower() in FILE_SUFFIXES or is_label_image(each) for each in _paths(path))
    return read_layers if is_ours else None


def read_layers(path: str | list[str]) -> list[Any]:
    """Read files as layers, placed on the shown slide. With no slide, they are placed in pixels."""
    image, layers = shown_image(), list[Any]()
    slide: Slide | None = image and image.metadata[SLIDE_KEY]
    for file in _paths(path):
        notes = ConversionNotes()
        if (objects := wait_for(partial(_read_few, file, slide, notes), f"Reading {file.name}")) is None:
            if slide is None or slide.mpp is None:
                raise PlutoError(
                    f"{file.name} is too large for a Shapes layer, which takes {MAX_SHAPES:,} shapes. "
                    "Open its slide first, with its microns per pixel, and it is drawn over that."
                )
            preview = wait_for(partial(load_preview, file, slide, notes := ConversionNotes()), f"Reading {file.name}")
            layers += preview_layers(preview, file.name)
        elif not objects:
            raise PlutoError(" ".join([f"{file.name} holds no objects.", *notes.lines()]))
        else:
            layers += layers_of(objects, file.name, slide)
        _warn(file, notes)
    return layers


def write_layers(path: str, layers: list[LayerData]) -> list[str]:
    """Write shapes, points, painted labels and our own outlines, in the pixels of their slide."""
    images = [_image_under(state) for _, state, _ in layers]
    if len({id(image) for image in images if image is not None}) > 1:
        raise PlutoError("Those layers belong to different slides. Save one slide's layers at a time.")
    slide = next((image.metadata.get(SLIDE_KEY) for image in images if image is not None), None)
    frames, notes = [image and image.as_layer_data_tuple()[1] for image in images], ConversionNotes()

    def batches(progress: Progress) -> Iterator[list[Annotation]]:
        for (data, state, kind), frame in zip(layers, frames, strict=True):
            if kind == "labels" and state["multiscale"] and isinstance(source := source_of(data[0]), CorrectedStore):
                yield from detections(Segmentation(source.store, corrections=source.corrections), progress)
            elif kind == "labels" and (state["multiscale"] or data.ndim != 2 or data.size > MAX_PIXELS):
                raise PlutoError(f"Only labels of one plane and one level can be saved, which {state['name']} are not.")
            else:
                yield from in_batches(annotations_in((data, state, kind), frame, notes, progress))

    wait_for(lambda progress: write_batches(batches(progress), Path(path), slide, notes), "Saving")
    _warn(Path(path), notes)
    return [path]


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(each) for each in ([path] if isinstance(path, str) else path)]


def _read_few(path: Path, slide: Slide | None, notes: ConversionNotes, progress: Progress) -> list[Annotation] | None:
    """Read a file's objects. Return None as soon as they are too many for a Shapes layer."""
    objects: list[Annotation] = []
    for batch in read_batches(path, slide, notes, progress):
        objects += batch
        if not fits_shapes_layer(objects):
            return None
    return objects


def _image_under(state: dict[str, Any]) -> Layer | None:
    viewer, owner = napari.current_viewer(), state["metadata"].get(OWNER_KEY)
    if owner is None:
        return None if OBJECTS_KEY in state["metadata"] else shown_image()
    images = [layer for layer in (viewer.layers if viewer else ()) if SLIDE_KEY in layer.metadata]
    return next((layer for layer in images if owner_name(layer.metadata[SLIDE_KEY]) == owner), None)


def _warn(path: Path, notes: ConversionNotes) -> None:
    if lines := notes.lines():
        show_warning(f"{path.name}: {' '.join(lines)}")
