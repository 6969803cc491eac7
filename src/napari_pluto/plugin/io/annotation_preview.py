"""A file too large for a Shapes layer, drawn as a model's outlines are, from a scratch copy."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import shapely
from napari.utils.notifications import show_warning

from napari_pluto.analysis.annotations.importing import as_objects
from napari_pluto.colours import Colour
from napari_pluto.plugin.io.annotation_layers import OBJECTS_KEY, fits_shapes_layer, layers_of
from napari_pluto.plugin.io.reader import OWNER_KEY, owner_name
from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.layers.outlines import outline_layer
from napari_pluto.plugin.layers.overlay import Overlay
from napari_pluto.progress import Progress
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.files import read_batches
from napari_pluto.storage.annotations.model import REGION, Annotation, ConversionNotes
from napari_pluto.storage.annotations.uses import LARGEST_NUCLEUS_UM2, areas_among
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.corrections.corrections import Addition, corrections_in
from napari_pluto.storage.corrections.database import SlideRecord


class Preview(NamedTuple):
    slide: Slide
    overlay: Overlay
    colours: list[Colour]
    drawn: list[Annotation]
    """The regions among the detections, if those alone fit a Shapes layer."""


def load_preview(path: Path, slide: Slide, notes: ConversionNotes, progress: Progress) -> Preview:
    folder, mpp = Path(tempfile.mkdtemp(prefix="napari-pluto-")), slide.require_mpp()
    record = SlideRecord(
        uri=slide.path.absolute().as_uri(), fingerprint="", width=slide.width, height=slide.height, mpp=mpp
    )
    scratch = corrections_in(folder, record)
    weakref.finalize(scratch, shutil.rmtree, folder, ignore_errors=True)
    drawn: list[Annotation] = []
    area = 0.0

    def additions() -> Iterator[Addition]:
        nonlocal drawn, area
        has_room = True
        for batch in read_batches(path, slide, notes, progress):
            if has_room and (regions := [each for each in batch if each.object_type == REGION]):
                drawn, batch = drawn + regions, [each for each in batch if each.object_type != REGION]
                if not (has_room := fits_shapes_layer(drawn)):
                    drawn, batch = [], drawn + batch
            addition = as_objects(areas_among(batch, notes), notes)
            area += shapely.area(addition.polygons).sum()
            yield addition

    scratch.add_all(additions())
    store = CorrectedStore(None, scratch)
    tiles, summaries = store.tiles(), dict[Any, Any]()
    for tile in tiles:
        progress.stage("Drawing the outlines", len(summaries), len(tiles))
        summaries[tile] = store.summary(tile)
    is_large = area * mpp**2 > LARGEST_NUCLEUS_UM2 * sum(each.count for each in summaries.values())
    overlay, colours = Overlay(slide.width, slide.height, mpp, show_warning, is_large), scratch.colours()
    overlay.class_names = list(colours)
    overlay.show(store)
    overlay.put(summaries)
    notes.say("This many objects can only be looked at here. To correct them, import them in the panel's Correct tab")
    return Preview(slide, overlay, list(colours.values()), drawn)


def preview_layers(preview: Preview, name: str) -> list[Any]:
    layer = outline_layer(preview.overlay, name, visible=True)
    layer.colormap = palette.colormap(preview.colours)
    layer.metadata.update({OWNER_KEY: owner_name(preview.slide), OBJECTS_KEY: ()})
    return [layer, *layers_of(preview.drawn, f"{name} (regions)", preview.slide)]
