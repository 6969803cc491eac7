"""The pointer on the slide while correcting: what a click would act on, and the region that is being painted."""

import shapely
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QPainter, QTransform

from napari_pluto.geometry import Box
from napari_pluto.plugin.canvas.overlay import path_of, stroke
from napari_pluto.plugin.canvas.places import Point
from napari_pluto.plugin.canvas.tool import CanvasTool


class Pointer(CanvasTool):
    frame: Box | None = None
    """The region that is checked out."""
    _pointed: shapely.Geometry | None = None

    def point_at(self, point: Point | None) -> None:
        found = None
        if point and self.document:
            results = self.document.chosen
            if results.overlay and results.shows_outlines and not results.shows_density:
                found = results.overlay.object_at(*point)
        if (outline := found.polygons()[0] if found else None) != self._pointed:
            self._pointed = outline
            self.update()

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        if self.frame:
            frame = to_canvas.map(path_of(shapely.box(*self.frame)))
            stroke(painter, frame, QColor("white"), style=Qt.PenStyle.DashLine)
        if self._pointed is not None:
            painter.fillPath(to_canvas.map(path_of(self._pointed)), QColor(255, 255, 255, 110))
        super().paint(painter, to_canvas)
