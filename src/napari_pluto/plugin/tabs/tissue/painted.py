"""What the layers of the tissue and of the artefacts share."""

from napari.layers import Labels
from qtpy.QtCore import QObject, Signal

from napari_pluto.figures.legend import Swatches
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.figure.shown import labels_shading
from napari_pluto.plugin.io.reader import DRAWING_KEY
from napari_pluto.plugin.widgets.tab import Part

_SETTLE_MS = 200
_BRUSH_SCREEN_PX = 40


class PaintedLayer(Part, QObject):
    """A Labels layer over a slide, which the user edits with napari's own tools."""

    edited = Signal()
    """Its labels may have changed."""
    changed = Signal()

    def __init__(self, document: Document, layer: Labels, key: Swatches, parent: QObject) -> None:
        """`key` is its legend in a figure."""
        super().__init__(parent)
        self.document, self.layer = document, layer
        layer.metadata[DRAWING_KEY] = lambda: labels_shading(document, layer, [key])
        self._insert()
        # Undo and redo have no event of their own.
        self.listen_later(self.edited.emit, layer.events.paint, layer.events.set_data).setInterval(_SETTLE_MS)
        for event in (layer.events.mode, layer.events.visible):
            self.listen(event, lambda _: self.changed.emit())

    @property
    def mode(self) -> str:
        """napari's mode of the layer while it is the active one, and otherwise empty."""
        return self.layer.mode if self.document.viewer.layers.selection.active is self.layer else ""

    def take_tool(self, mode: str) -> None:
        """`mode` is napari's: paint, erase or pan_zoom."""
        if self.layer not in self.document.viewer.layers:
            self._insert()
        self.layer.visible = True
        self.document.viewer.layers.selection.active = self.layer
        self.layer.mode = mode
        self._fit_brush()

    def close(self) -> None:
        self.shut_down()
        if self.layer in self.document.viewer.layers:
            self.document.viewer.layers.remove(self.layer)
        self.deleteLater()

    def _insert(self) -> None:
        """It goes under the outlines, and the user keeps the tool in hand."""
        self.document.attach(self.layer)
        layers = self.document.viewer.layers
        active = layers.selection.active
        layers.insert(layers.index(self.document.image) + 1, self.layer)
        layers.selection.active = active

    def _fit_brush(self) -> None:
        zoom = self.document.viewer.scene.camera.zoom
        self.layer.brush_size = max(1, round(_BRUSH_SCREEN_PX / zoom / self.layer.scale[-1]))
