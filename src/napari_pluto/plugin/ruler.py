"""A line that is dragged over the slide, with its length. It is painted over the canvas, and is no layer."""

import math

from qtpy.QtCore import QEvent, QLineF, QObject, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from napari_pluto.plugin.canvas_places import Point, canvas_place, slide_point
from napari_pluto.plugin.document import Document

_PRESSES = (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick)
_LINE_PENS = (("black", 4), ("yellow", 2))
_TICK = 6


class Ruler(QWidget):
    """While it is visible it takes the drags that would pan the view."""

    def __init__(self, canvas: QWidget) -> None:
        super().__init__(canvas)
        self.ends: tuple[Point, Point] | None = None
        self._document: Document | None = None
        self._is_dragging = False
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.hide()
        canvas.installEventFilter(self)

    @property
    def text(self) -> str:
        if self.ends is None or self._document is None:
            return ""
        return length_text(math.dist(*self.ends), self._document.slide.mpp)

    def measure_on(self, document: Document | None) -> None:
        """Start afresh on this slide; with none, put the ruler away."""
        self._document, self.ends, self._is_dragging = document, None, False
        self.setVisible(document is not None)
        self.update()
        if document is not None and (layer := document.viewer.layers.selection.active) is not None:
            layer.mode = "pan_zoom"

    def eventFilter(self, canvas: QObject, event: QEvent) -> bool:
        if self._document is None:
            return False
        kind = event.type()
        if kind in _PRESSES and event.button() == Qt.MouseButton.LeftButton:
            # A drawing tool that was chosen since keeps its drags.
            layer = self._document.viewer.layers.selection.active
            self._is_dragging, self.ends = layer is None or layer.mode == "pan_zoom", None
            self.update()
        if not self._is_dragging or kind not in (*_PRESSES, QEvent.Type.MouseMove, QEvent.Type.MouseButtonRelease):
            return False
        point = slide_point(self._document, event.position())
        self.ends = (self.ends[0] if self.ends else point, point)
        self._is_dragging = bool(event.buttons() & Qt.MouseButton.LeftButton)
        self.update()
        return True

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.ends is None or self._document is None or self.ends[0] == self.ends[1]:
            return
        line = QLineF(*(canvas_place(self._document, end) for end in self.ends))
        normal = line.normalVector().unitVector()
        tick = (normal.p2() - normal.p1()) * _TICK
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for colour, width in _LINE_PENS:
                painter.setPen(QPen(QColor(colour), width))
                painter.drawLines([line, *(QLineF(end - tick, end + tick) for end in (line.p1(), line.p2()))])
            label = QRectF(painter.fontMetrics().boundingRect(self.text)).adjusted(-5, -2, 5, 2)
            # Beside the line, however it slopes.
            clearance = (abs(tick.x()) * label.width() + abs(tick.y()) * label.height()) / (2 * _TICK**2)
            label.moveCenter(line.center() + tick * (1 + clearance))
            painter.fillRect(label, QColor("black"))
            painter.drawText(label, Qt.AlignmentFlag.AlignCenter, self.text)


def length_text(pixels: float, mpp: float | None) -> str:
    if mpp is None:
        return f"{pixels:,.0f} px"
    microns = round(pixels * mpp, 1)
    return f"{microns:.1f} µm" if microns < 1000 else f"{microns / 1000:.2f} mm"
