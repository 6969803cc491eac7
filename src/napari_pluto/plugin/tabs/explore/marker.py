"""Noticing clicks on the slide without taking them from napari, and marking the tile that was clicked."""

import napari
from qtpy.QtCore import QRectF
from qtpy.QtGui import QColor, QPainter, QPainterPath, QTransform

from napari_pluto.plugin.canvas.overlay import stroke
from napari_pluto.plugin.canvas.tool import CanvasTool
from napari_pluto.storage.embeddings.tiles import Raster

_LEAST_SCREEN_PX = 12


class Marker(CanvasTool):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer, "watch")
        self.square: QRectF | None = None

    def mark(self, raster: Raster, x: float, y: float) -> int | None:
        """Returns the tile at a point. If there is none, the mark stays where it was."""
        if (square := raster.square_at(x, y)) is None:
            return None
        row, column = square
        self.square = QRectF(
            raster.left + column * raster.step, raster.top + row * raster.step, raster.step, raster.step
        )
        self.update()
        return int(raster.index[row, column])

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        if self.square is not None:
            box, path = to_canvas.mapRect(self.square), QPainterPath()
            margin = max(0, _LEAST_SCREEN_PX - box.width()) / 2
            path.addRect(box.adjusted(-margin, -margin, margin, margin))
            stroke(painter, path, QColor("white"), 3)
