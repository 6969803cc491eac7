"""A clear sheet over the canvas, to paint on in a slide's level-0 pixels."""

from typing import Any

import napari
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPen, QTransform
from qtpy.QtWidgets import QWidget

from napari_pluto.plugin.canvas_places import canvas_place, canvas_widget
from napari_pluto.plugin.document import Document

PRESSES = (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick)
CLICK_SCREEN_PX = 4
"""A press that moves less than this is a click."""


class Sheet(QWidget):
    """It is no layer: painting on it does not redraw the slide, and nothing on it is taken for a region to segment."""

    def __init__(self, viewer: napari.Viewer) -> None:
        self.viewer, self.canvas = viewer, canvas_widget(viewer)
        super().__init__(self.canvas)
        self.document: Document | None = None
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.hide()
        self.lower()
        self.canvas.installEventFilter(self)
        viewer.scene.camera.events.connect(self._follow_view)

    @property
    def layer_has_tool(self) -> bool:
        """Whether drags are meant for one of napari's own tools."""
        layer = self.viewer.layers.selection.active
        return layer is not None and layer.mode != "pan_zoom"

    def lay_over(self, document: Document | None) -> None:
        """With no slide, the sheet is put away."""
        self.document = document
        self.resize(self.canvas.size())
        self.setVisible(document is not None)
        self.update()

    def drop_layer_tool(self) -> None:
        if self.layer_has_tool:
            self.viewer.layers.selection.active.mode = "pan_zoom"

    def shut_down(self) -> None:
        self.lay_over(None)
        self.canvas.removeEventFilter(self)
        self.viewer.scene.camera.events.disconnect(self._follow_view)
        self.deleteLater()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.resize(self.canvas.size())
        return False

    def to_canvas(self) -> QTransform:
        assert self.document is not None
        origin, right, down = (canvas_place(self.document, point) for point in ((0, 0), (1, 0), (0, 1)))
        right, down = right - origin, down - origin
        return QTransform(right.x(), right.y(), down.x(), down.y(), origin.x(), origin.y())

    def _follow_view(self, event: Any) -> None:
        self.update()


def outline(painter: QPainter, path: QPainterPath, colour: QColor) -> None:
    """With a dark rim, to stand out on a map of its own colour."""
    for ink, width in ((QColor("black"), 5), (colour, 3)):
        pen = QPen(ink, width, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap, Qt.PenJoinStyle.RoundJoin)
        painter.strokePath(path, pen)
