"""What is shown over a slide, as drawings for a figure. They hold no widget, so any thread may draw them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from napari.layers import Labels, Shapes

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.figures.canvas import Canvas, Drawing
from napari_pluto.figures.legend import ColourScale, Legend
from napari_pluto.figures.maps import Shading, tile_shading
from napari_pluto.figures.shapes import NucleiByCode, ObjectsByClass, Outline
from napari_pluto.geometry import Box
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.app.object_results import ObjectResults
from napari_pluto.plugin.canvas.overlay import CanvasOverlay
from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.plugin.io.reader import DRAWING_KEY
from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.layers.overlay import Overlay
from napari_pluto.plugin.layers.shapes import drawn_shape
from napari_pluto.storage.embeddings.tiles import Raster
from napari_pluto.storage.segmentation.segmentation import Segmentation


def shown_drawings(document: Document) -> list[Drawing]:
    """In the order of the layers, and then what is painted over the canvas."""
    objects = {results.outlines: results for results in document.results.values()}
    own, drawn, drawings = document.layers, document.drawn_layers(), list[Drawing]()
    for layer in (layer for layer in document.viewer.layers if layer.visible):
        if layer in objects:
            drawings += _objects(objects[layer], layer.opacity)
        elif layer in own and DRAWING_KEY in layer.metadata:
            drawings.append(layer.metadata[DRAWING_KEY]())
        elif layer in drawn:
            drawings += _shapes(document, layer)
    overlays = canvas_widget(document.viewer).findChildren(CanvasOverlay)
    return [*drawings, *(line for each in overlays if each.document is document for line in each.outlines())]


def labels_shading(document: Document, layer: Labels, legend: Legend) -> Drawing:
    """For a Labels layer that is in memory, and begins at the slide's corner."""
    raster = Raster(layer.data.astype(np.int32), 0, 0, layer.scale[-1] / document.image.scale[-1])
    colours = np.rint(255 * layer.colormap.map(np.arange(raster.index.max() + 1))).astype(np.uint8)
    return tile_shading(raster, colours, legend, layer.opacity)


def _objects(results: ObjectResults, opacity: float) -> Iterator[Drawing]:
    if results.overlay is None or not results.count:
        return
    objects = Segmentation(results.store, corrections=results.corrections)
    if (colouring := results.overlay.colouring) is None:
        outlines = ObjectsByClass(objects, results.colours(), opacity)
        yield Density(results.overlay, outlines, opacity) if results.shows_density else outlines
    else:
        coded = colouring.table, colouring.codes, colouring.colours, colouring.legend, colouring.is_shown
        yield NucleiByCode(objects, *coded, opacity, colouring.has_dots, colouring.expansion_um)


@dataclass(frozen=True)
class Density:
    """A figure of a small region shows its nuclei, though the viewer is far out."""

    overlay: Overlay
    close_up: Drawing
    opacity: float
    least_um: float = 2000
    """The width of the narrowest figure that shows density."""

    def draw(self, canvas: Canvas) -> Legend:
        if canvas.box.width * self.overlay.mpp < self.least_um:
            return self.close_up.draw(canvas)
        key = ColourScale("Nuclei per mm²", *palette.heat_scale())

        def colours_at(x: Floats, y: Floats) -> Pixels:
            half = canvas.step / 2
            box = Box(x[0] - half, y[0] - half, x[-1] + half, y[-1] + half)
            return colours[palette.heat_labels(self.overlay.densities(box, (len(y), len(x))))]

        colours = np.rint(255 * palette.colormap().colors).astype(np.uint8)
        return Shading(colours_at, [key], self.opacity).draw(canvas)


def _shapes(document: Document, layer: Shapes) -> Iterator[Outline]:
    for corners, kind, colour in zip(layer.data, layer.shape_type, layer.edge_color, strict=True):
        points = np.array([document.to_slide(layer.data_to_world(each)) for each in corners])
        red, green, blue = np.rint(255 * colour[:3]).astype(int).tolist()
        yield Outline(drawn_shape(points, kind), "", (red, green, blue))
