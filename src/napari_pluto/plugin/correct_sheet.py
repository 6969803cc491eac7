"""The pointer on the slide while correcting: clicks, drawn trails, and what they would act on."""

from collections.abc import Callable
from typing import Literal

import napari
import numpy as np
import shapely
from qtpy.QtCore import QEvent, QObject, QPointF, QRect, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPaintEvent, QPen, QPolygonF

from napari_pluto.geometry import Box
from napari_pluto.plugin.canvas_places import Point, slide_point
from napari_pluto.plugin.classify_picture import WARNING_COLOUR
from napari_pluto.plugin.explore_sheet import CLICK_SCREEN_PX, PRESSES, Sheet
from napari_pluto.plugin.ruler import Ruler

Gesture = Literal["", "click", "loop", "line", "brush"]
"""A click leaves drags to pan, but with Shift it draws a loop. A brush is napari's own."""
_MOUSE_EVENTS = (*PRESSES, QEvent.Type.MouseMove, QEvent.Type.MouseButtonRelease)
_HINT_MARGIN, _SCALE_BAR_ROOM = 10, 130


class ToolSheet(Sheet):
    pressed = Signal(object)
    """The level-0 point at which a brush is about to start."""
    traced = Signal(object)
    """(N, 2): the level-0 points of a drag, or the one point of a click."""
    dropped = Signal()
    """Another tool has been taken up."""

    def __init__(self, viewer: napari.Viewer, outline_at: Callable[[Point], shapely.Geometry | None]) -> None:
        self.gesture: Gesture = ""
        self.frame: Box | None = None
        """The region that is checked out."""
        self._hint, self._is_complaint = "", False
        self._outline_at = outline_at
        self._pointed: shapely.Geometry | None = None
        self._trail: list[Point] = []
        self._press: QPointF | None = None
        self._has_moved = self._is_space_held = False
        super().__init__(viewer)
        for ruler in self.canvas.findChildren(Ruler):
            ruler.installEventFilter(self)

    def expect(self, gesture: Gesture) -> None:
        if gesture:
            self.canvas.installEventFilter(self)  # Again, to come before the ruler.
            self.canvas.setFocus()
        if gesture == self.gesture == "":
            return
        if gesture not in ("", "brush"):
            self.drop_layer_tool()
            self.canvas.setCursor(Qt.CursorShape.CrossCursor)
        elif self.gesture and not self.layer_has_tool:
            self.canvas.unsetCursor()
        self.gesture, self._trail, self._press, self._pointed = gesture, [], None, None
        self.update()

    def show_hint(self, text: str, is_complaint: bool = False) -> None:
        """In the canvas's corner, since the eye is on the slide and not on the panel."""
        self._hint, self._is_complaint = text, is_complaint
        self.update()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if watched is not self.canvas:
            if kind == QEvent.Type.Show:  # The ruler was chosen.
                self.dropped.emit()
            return False
        if kind in (QEvent.Type.FocusOut, QEvent.Type.Leave):
            self._is_space_held &= kind == QEvent.Type.Leave
            self._point_at(None)
        elif kind in (QEvent.Type.KeyPress, QEvent.Type.KeyRelease):
            if event.key() == Qt.Key.Key_Space and not event.isAutoRepeat():
                self._is_space_held = kind == QEvent.Type.KeyPress
        elif self.gesture and self.document is not None and kind in _MOUSE_EVENTS:
            return self._on_mouse(event, slide_point(self.document, event.position()))
        return super().eventFilter(watched, event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.document is None:
            return
        to_canvas = self.to_canvas()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self.frame:
                stroke(painter, to_canvas.map(path_of(shapely.box(*self.frame))), QColor("white"), Qt.PenStyle.DashLine)
            if self._pointed is not None:
                painter.fillPath(to_canvas.map(path_of(self._pointed)), QColor(255, 255, 255, 110))
            if self._trail:
                trail = QPainterPath()
                trail.addPolygon(QPolygonF([QPointF(*point) for point in self._trail]))
                if self.gesture != "line":
                    trail.closeSubpath()
                stroke(painter, to_canvas.map(trail), QColor("white"))
            if self._hint:
                room = self.rect().adjusted(_HINT_MARGIN, 0, -_SCALE_BAR_ROOM, -_HINT_MARGIN)
                flags = Qt.AlignmentFlag.AlignBottom.value | Qt.TextFlag.TextWordWrap.value
                caption(painter, room, flags, self._hint, QColor(WARNING_COLOUR if self._is_complaint else "white"))

    def _on_mouse(self, event: QEvent, point: Point) -> bool:
        """Whether the event is kept from napari."""
        is_left = event.button() == Qt.MouseButton.LeftButton
        if event.type() in PRESSES and is_left and not self._is_space_held:
            return self._on_press(event, point)
        if self._press is None:
            is_pointing = self.gesture == "click" and not event.buttons()
            self._point_at(self._outline_at(point) if is_pointing else None)
            return False
        self._has_moved |= (event.position() - self._press).manhattanLength() > CLICK_SCREEN_PX
        is_drawing = bool(self._trail)
        if is_drawing:
            self._trail.append(point)
            self.update()
        if event.type() == QEvent.Type.MouseButtonRelease and is_left:
            trail, self._trail, self._press = self._trail if self._has_moved else [point], [], None
            self._point_at(None)
            if trail:
                self.traced.emit(np.array(trail))
        return is_drawing

    def _on_press(self, event: QEvent, point: Point) -> bool:
        if self.gesture == "brush":
            self.pressed.emit(point)
        elif self.layer_has_tool:  # It was chosen since.
            self.dropped.emit()
        elif self.gesture == "click" and event.type() == QEvent.Type.MouseButtonDblClick:
            return True  # It would delete a neighbour, and napari would zoom.
        else:
            self._press, self._has_moved = event.position(), False
            if self.gesture != "click" or event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
                self._trail = [point]
        return bool(self._trail)

    def _point_at(self, outline: shapely.Geometry | None) -> None:
        if outline != self._pointed:
            self._pointed = outline
            self.update()


def path_of(area: shapely.Geometry) -> QPainterPath:
    path = QPainterPath()
    for ring in shapely.get_rings(shapely.get_parts(area)):
        path.addPolygon(QPolygonF([QPointF(x, y) for x, y in ring.coords]))
        path.closeSubpath()
    return path


def caption(painter: QPainter, room: QRect, flags: int, text: str, colour: QColor) -> None:
    """Dark text on a ground of this colour."""
    place = painter.boundingRect(room, flags, text)
    painter.fillRect(place.adjusted(-4, -2, 4, 2), colour)
    painter.setPen(QColor("black" if colour.lightness() > 100 else "white"))
    painter.drawText(place, flags, text)


def stroke(painter: QPainter, path: QPainterPath, colour: QColor, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> None:
    """On a dark line, to show on tissue and on glass."""
    for pen in (QPen(QColor(0, 0, 0, 200), 3.5), QPen(colour, 2, style)):
        pen.setJoinStyle(Qt.PenJoinStyle.RoundJoin)
        painter.setPen(pen)
        painter.drawPath(path)  # Unlike strokePath, this clips dashes to the canvas before it lays them out.
