"""The pointer on the slide while regions are edited: the chosen region with its corners, and the brush."""

import napari
import numpy as np
import shapely
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QTransform

from napari_pluto.analysis.outline.corners import Corner
from napari_pluto.plugin.canvas.overlay import line_through, stroke
from napari_pluto.plugin.canvas.places import Point, screen_px
from napari_pluto.plugin.canvas.tool import BRUSH_WIDTHS, CanvasTool, Gesture, ring_cursor

REACH_SCREEN_PX = 7
_HANDLE_PX, _MOST_HANDLES = 6, 1500


class RegionPointer(CanvasTool):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer)
        self.brush_px = 30
        self.held: Corner | None = None
        """The corner that was last pressed."""
        self._shape: shapely.Geometry | None = None
        self._corners = np.empty((0, 2))

    def show_corners(self, shape: shapely.Geometry | None) -> None:
        if shape is not self._shape:
            self._shape, self._corners = shape, shapely.get_coordinates(shape)
            self.update()

    def use(self, gesture: Gesture) -> None:
        self.set_gesture(gesture, ring_cursor(self.brush_px) if gesture == "line" else Qt.CursorShape.CrossCursor)

    def scale_brush(self, factor: float) -> None:
        self.brush_px = int(np.clip(round(self.brush_px * factor), *BRUSH_WIDTHS))
        self.use(self.gesture)

    def draws_from(self, point: Point) -> bool:
        if self.gesture != "click" or self.document is None:
            return super().draws_from(point)
        self.held = Corner.near(self._shape, point, REACH_SCREEN_PX * screen_px(self.document)) if self._shape else None
        return self.held is not None

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        assert self.document is not None
        view, spacing = self.document.view(), 1.5 * _HANDLE_PX * screen_px(self.document)
        corners = self._corners[((self._corners >= view[:2]) & (self._corners <= view[2:])).all(axis=1)]
        corners = corners[np.unique(corners // spacing @ [1, 2**24], return_index=True)[1]]
        painter.setPen(QColor("black"))
        painter.setBrush(QColor("white"))
        for x, y in corners[:: 1 + len(corners) // _MOST_HANDLES].tolist():
            (handle := QRectF(0, 0, _HANDLE_PX, _HANDLE_PX)).moveCenter(to_canvas.map(QPointF(x, y)))
            painter.drawRect(handle)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        super().paint(painter, to_canvas)

    def paint_trail(self, painter: QPainter, to_canvas: QTransform) -> None:
        if self.gesture == "click" and self.held:
            sides = line_through([self.held.others[-1], self.trail[-1], self.held.others[0]])
            stroke(painter, to_canvas.map(sides), QColor("white"))
        elif self.gesture == "line":
            self.paint_brushed(painter, to_canvas, QColor(255, 255, 255, 150), self.brush_px)
        else:
            super().paint_trail(painter, to_canvas)
