"""A line that the user drags over the slide, labelled with its length."""

import math
from collections.abc import Sequence

import napari
from qtpy.QtCore import QLineF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QTransform

from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.places import Point
from napari_pluto.plugin.canvas.tool import CanvasTool

_LINE_PENS = (("black", 4), ("yellow", 2))
_TICK = 6


class Ruler(CanvasTool):
    """While it is visible it takes the drags that would pan the view."""

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer)
        self._measured: Sequence[Point] = []
        self.pressed.connect(lambda: self._keep([]))
        self.traced.connect(self._keep)

    @property
    def is_active(self) -> bool:
        """The ruler never counts as active, so it and its line stay when another tool is chosen."""
        return False

    @property
    def ends(self) -> tuple[Point, Point] | None:
        trail = self.trail or self._measured
        return (trail[0], trail[-1]) if len(trail) > 1 else None

    @property
    def text(self) -> str:
        return length_text(math.dist(*self.ends), self.document.slide.mpp) if self.ends and self.document else ""

    def measure_on(self, document: Document | None) -> None:
        """Start a new measurement on this slide, or with None hide the ruler."""
        self._measured = []
        self.lay_over(document)
        self.set_gesture("line" if document else "")

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        if self.ends is None or not math.dist(*self.ends):
            return
        line = to_canvas.map(QLineF(*self.ends[0], *self.ends[1]))
        normal = line.normalVector().unitVector()
        tick = (normal.p2() - normal.p1()) * _TICK
        for colour, width in _LINE_PENS:
            painter.setPen(QPen(QColor(colour), width))
            painter.drawLines([line, *(QLineF(end - tick, end + tick) for end in (line.p1(), line.p2()))])
        label = QRectF(painter.fontMetrics().boundingRect(self.text)).adjusted(-5, -2, 5, 2)
        # The label goes beside the line, however that slopes.
        clearance = (abs(tick.x()) * label.width() + abs(tick.y()) * label.height()) / (2 * _TICK**2)
        label.moveCenter(line.center() + tick * (1 + clearance))
        painter.fillRect(label, QColor("black"))
        painter.drawText(label, Qt.AlignmentFlag.AlignCenter, self.text)

    def _keep(self, trail: Sequence[Point]) -> None:
        self._measured = trail
        self.update()


def length_text(pixels: float, mpp: float | None) -> str:
    if mpp is None:
        return f"{pixels:,.0f} px"
    microns = round(pixels * mpp, 1)
    return f"{microns:.1f} µm" if microns < 1000 else f"{microns / 1000:.2f} mm"
